#include "device/conformance/suite.h"

#include <algorithm>
#include <exception>

#include "device/conformance/checks.h"

namespace outrider::conformance {

std::vector<Check> all_checks() {
  std::vector<Check> checks;
  for (const auto group :
       {row_checks, weight_checks, code_checks, linear_checks, update_checks, expert_checks, attention_checks,
        recurrence_checks, sparse_checks, stream_checks, selection_checks, draft_checks, pass_checks}) {
    for (const Check& check : group()) checks.push_back(check);
  }
  return checks;
}

std::vector<std::string> run_check(const Check& check, Device& device, Device& peer) {
  Trial trial(device, peer, Trial::Form::kFull);
  try {
    check.run(trial);
  } catch (const std::exception& error) {
    trial.expect(false, error.what());
  }
  return trial.failures();
}

std::optional<std::string> find_fault(Device& device, std::span<const std::string_view> names) {
  for (const Check& check : all_checks()) {
    if (names.empty() ? !check.at_start : std::ranges::count(names, check.name) == 0) continue;
    Trial trial(device, device, Trial::Form::kShort);
    check.run(trial);
    if (!trial.failures().empty()) return fmt::format("{}: {}", check.name, trial.failures().front());
  }
  return std::nullopt;
}

}  // namespace outrider::conformance
