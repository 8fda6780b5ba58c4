#include "device/cpu/kernel_choice.h"

#include "base/error.h"
#include "base/log.h"
#include "device/conformance/suite.h"
#include "device/cpu/cpu_device.h"

namespace outrider::cpu {
namespace {

// Those that reach the matrix instructions. Each also compares the bits of many rows with those of a few.
constexpr std::string_view kMatrixChecks[] = {"linear/formats", "linear/shapes", "attention/head-shapes",
                                              "attention/unseen-extremes"};

}  // namespace

std::optional<std::string> check_kernels(const KernelSet& set) {
  if (!set.is_checked_at_start) return std::nullopt;
  const std::optional<std::string> fault = conformance::find_fault(*make_cpu_device(set, {}), kMatrixChecks);
  if (!fault) return std::nullopt;
  return fmt::format("the {} kernels compute wrong results ({})", set.name, *fault);
}

const KernelSet& choose_kernels(std::span<const KernelSet> sets, const std::optional<std::string>& wanted) {
  std::string choices;
  for (const KernelSet& set : sets) {
    choices += (choices.empty() ? "" : ", ") + std::string(set.name);
    if (wanted && set.name != *wanted) continue;
    const std::optional<std::string> fault = check_kernels(set);
    if (!fault) return set;
    if (wanted) fail("{}; without OUTRIDER_KERNELS, the next set is used", *fault);
    log::warning("{}, so the next set is used", *fault);
  }
  fail("OUTRIDER_KERNELS names \"{}\", which this CPU cannot run; choose from {}", wanted.value_or(""), choices);
}

}  // namespace outrider::cpu
