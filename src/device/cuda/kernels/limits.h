#pragma once

#include "device/cuda/kernels/launch.h"

// Kernels that do nothing but read, or nothing but multiply.
namespace outrider::cuda {

struct PeakArgs {
  std::byte* memory;   // At least a tile of float32 zeros. Results depend on it, so that no work can be optimized away.
  std::int64_t count;  // Of bytes to read, or of rounds.
};

struct PeakRun {
  Launch launch;
  double amount;  // Of bytes, or of operations.
};

PeakRun read_at_peak(const PeakArgs& args, const GpuTraits& gpu);
PeakRun multiply_at_peak(const PeakArgs& args, Element operand, const GpuTraits& gpu);

// What the kernels that the current GPU runs were compiled for, which may be less than it has. Fails if there are none.
cudaError_t find_compiled_capability(int& capability);

}  // namespace outrider::cuda
