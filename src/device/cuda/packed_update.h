#pragma once

#include <memory>

#include "device/cuda/kernels/low_rank.h"
#include "device/cuda/packed_weight.h"

namespace outrider::cuda {

// An adapter's change to a weight, in the type that the weight is multiplied as.
struct PackedUpdate : WeightUpdate {
  UpdateView view;
  const UpdateView* device_view = nullptr;  // A copy, for tasks that the GPU makes itself.
  Memory data;                              // That, and all that it points to.
};

// Takes the queue's turn only while it copies.
std::unique_ptr<PackedUpdate> pack_update(Queue& queue, const PackedWeight& weight, const UpdateSpec& spec);

}  // namespace outrider::cuda
