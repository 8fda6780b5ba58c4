#include "parallel/rank.h"

#include <utility>

#include "device/open_device.h"

namespace outrider {

Rank::Rank(Device& device, Link& host, bool shares_memory, bool divides_experts, DeviceOptions options)
    : device_(device),
      options_(std::move(options)),
      index_(host.rank()),
      count_(host.ranks()),
      shares_memory_(shares_memory),
      divides_experts_(divides_experts) {
  if (count_ > 1) collectives_.emplace(*this, host);
}

Device& Rank::cpu() {
  if (!cpu_) {
    options_.kind = "cpu";
    cpu_ = open_device(options_);
  }
  return *cpu_;
}

void Rank::raise_failure() {
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

}  // namespace outrider
