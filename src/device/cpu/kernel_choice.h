#pragma once

#include <optional>
#include <span>
#include <string>

#include "device/cpu/kernel_sets.h"

namespace outrider::cpu {

// Runs the short checks of a set that is checked at start, and says what is wrong with it.
std::optional<std::string> check_kernels(const KernelSet& set);

// The first of `sets` that passes, with a warning for each that does not. Throws Error if a `wanted` one is not among
// them, or does not pass.
const KernelSet& choose_kernels(std::span<const KernelSet> sets, const std::optional<std::string>& wanted);

}  // namespace outrider::cpu
