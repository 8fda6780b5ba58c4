#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "device/cpu/packed_cache.h"
#include "device/cpu/packed_weight.h"

namespace outrider::cuda {

// In float16.
struct Grid {
  std::uint16_t scale = 0;
  std::uint16_t offset = 0;
};

// One output's weights, padded to whole groups, in the order in which they were grouped.
struct QuantizedOutput {
  int group = 0;
  std::vector<Grid> grids;
  std::vector<std::uint8_t> codes;
  std::vector<float> scratch;
};

// A weight as the CPU device quantizes it. Every device thus has the same values, and they share the cache on disk.
class QuantizedWeight {
 public:
  QuantizedWeight(cpu::Context& context, cpu::PackedCache& cache, const WeightSpec& spec);

  // Several threads may call it at once.
  void read(int part, int row, QuantizedOutput& output) const;

 private:
  void take_grids(int panel);

  const cpu::CodeKernels& kernels_;
  BlockFormat format_;
  std::unique_ptr<cpu::PackedWeight> weight_;
  std::size_t groups_;
  std::vector<Grid> grids_;  // As [lane of any panel][group].
};

}  // namespace outrider::cuda
