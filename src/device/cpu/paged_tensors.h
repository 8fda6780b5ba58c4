#pragma once

#include "device/cpu/context.h"
#include "device/history.h"

namespace outrider::cpu {

// One vector of an entry, which for a tensor without a ratio is a position, as float32.
void read_entry(const Context& context, const History& history, const PagedEntries& entries, int entry, int vector,
                float* values);

// The part of the operation that concerns its tensors.
void keep_tensor_paths(const KeepPathsOp& op);

}  // namespace outrider::cpu
