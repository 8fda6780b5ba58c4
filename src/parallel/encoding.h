#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "parallel/commands.h"

// Messages between processes of one build. They are never stored, so they have the layout of memory.
namespace outrider::parallel {

using Bytes = std::vector<std::byte>;

// Reads the tensors that the batch holds.
Bytes encode(const Batch& batch);
Bytes encode(const Report& report);

Batch decode_batch(std::span<const std::byte> message);
Report decode_report(std::span<const std::byte> message);

}  // namespace outrider::parallel
