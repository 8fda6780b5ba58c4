#pragma once

#include <memory>

#include "device/cuda/packed_weight.h"

namespace outrider::cuda {

// Reads, converts or quantizes a weight on the host's threads, and sends it to the GPU a slab of panels at a time.
class WeightPacker {
 public:
  explicit WeightPacker(DeviceOptions options);
  ~WeightPacker();

  // Takes the queue's turn only while it copies.
  std::unique_ptr<PackedWeight> load(Queue& queue, const WeightSpec& spec);

 private:
  struct Host;

  DeviceOptions options_;
  std::unique_ptr<Host> host_;  // Made when it is first needed.
};

}  // namespace outrider::cuda
