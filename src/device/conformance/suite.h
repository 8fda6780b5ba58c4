#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/device.h"

// What every device must do, as checks against a plain reference. They reach its memory only by upload and download.
namespace outrider::conformance {

class Trial;

struct Check {
  std::string_view name;
  void (*run)(Trial& trial);
  bool at_start = false;  // Whether it belongs to the short form.
};

std::vector<Check> all_checks();

// Returns what went wrong, with the numbers. `peer` is a device that must give the same bits from the same weights,
// such as one with more threads. It may be `device` itself.
std::vector<std::string> run_check(const Check& check, Device& device, Device& peer);

// The short form: every kernel, on small shapes. Returns the first failure, or nothing. The device's errors pass.
// With `names`, it is only those checks.
std::optional<std::string> find_fault(Device& device, std::span<const std::string_view> names = {});

}  // namespace outrider::conformance
