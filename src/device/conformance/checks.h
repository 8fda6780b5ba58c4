#pragma once

#include <vector>

#include "device/conformance/suite.h"
#include "device/conformance/trial.h"

namespace outrider::conformance {

std::vector<Check> row_checks();
std::vector<Check> weight_checks();
std::vector<Check> code_checks();
std::vector<Check> linear_checks();
std::vector<Check> update_checks();
std::vector<Check> expert_checks();
std::vector<Check> attention_checks();
std::vector<Check> recurrence_checks();
std::vector<Check> sparse_checks();
std::vector<Check> stream_checks();
std::vector<Check> selection_checks();
std::vector<Check> draft_checks();
std::vector<Check> pass_checks();

}  // namespace outrider::conformance
