#pragma once

#include "device/cuda/context.h"
#include "device/cuda/kernels/cache.h"

namespace outrider::cuda {

// As in Device. Both need the queue's turn.
void read_block(Context& context, const CacheView& cache, int block_size, BlockBytes<std::byte> block);
void write_block(Context& context, const CacheView& cache, int block_size, BlockBytes<const std::byte> block);

}  // namespace outrider::cuda
