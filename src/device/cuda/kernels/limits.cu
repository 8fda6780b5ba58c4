#include "device/cuda/kernels/limits.h"
#include "device/cuda/kernels/tensor_core.h"

namespace outrider::cuda {
namespace {

constexpr int kThreads = 256;
// Independent sums, which keep the pipelines full.
constexpr int kChains = 8;

__global__ void __launch_bounds__(kThreads) read_kernel(const PeakArgs args) {
  const auto* chunks = reinterpret_cast<const uint4*>(args.memory);
  const std::int64_t step = std::int64_t{gridDim.x} * kThreads;
  unsigned seen = 0;
#pragma unroll 4
  for (std::int64_t i = blockIdx.x * kThreads + threadIdx.x; i < args.count / kChunkBytes; i += step) {
    const uint4 chunk = chunks[i];
    seen |= chunk.x | chunk.y | chunk.z | chunk.w;
  }
  if (seen != 0) *reinterpret_cast<unsigned*>(args.memory) = seen;
}

template <typename T>
__global__ void __launch_bounds__(kThreads) multiply_kernel(const PeakArgs args) {
  using Core = TensorCore<T>;
  auto* floats = reinterpret_cast<float*>(args.memory);
  typename Core::Left left;
  typename Core::Transposed right;
  Core::load(left, reinterpret_cast<const T*>(args.memory), kTile);
  Core::load(right, reinterpret_cast<const T*>(args.memory), kTile);
  const float factor = floats[0];
  typename Core::Sums sums[kChains];
#pragma unroll
  for (int chain = 0; chain < kChains; ++chain) {
#pragma unroll
    for (float& sum : sums[chain].x) sum = floats[chain * kTile + (&sum - sums[chain].x)];
  }
  for (int round = 0; round < args.count; ++round) {
#pragma unroll
    for (auto& chain : sums) {
      if constexpr (std::is_same_v<T, float>) {
#pragma unroll
        for (float& sum : chain.x) sum = fmaf(sum, factor, factor);
      } else {
        Core::add_product(chain, left, right);
      }
    }
  }
  float total = 0;
#pragma unroll
  for (const auto& chain : sums) {
#pragma unroll
    for (const float sum : chain.x) total += sum;
  }
  if (total != 0) floats[0] = total;
}

}  // namespace

PeakRun read_at_peak(const PeakArgs& args, const GpuTraits& gpu) {
  return {{&read_kernel, dim3(4 * gpu.multiprocessors), kThreads, 0, args}, static_cast<double>(args.count)};
}

PeakRun multiply_at_peak(const PeakArgs& args, Element operand, const GpuTraits& gpu) {
  const int blocks = 2 * gpu.multiprocessors;
  const double per_chain = 2.0 * kTile * kTile * (operand == Element::kFloat32 ? 1 : kTile);
  const auto kernel = with_operand(operand, [](auto value) { return &multiply_kernel<decltype(value)>; });
  return {{kernel, dim3(blocks), kThreads, 0, args},
          per_chain * kChains * static_cast<double>(args.count) * blocks * kThreads / kWarp};
}

cudaError_t find_compiled_capability(int& capability) {
  cudaFuncAttributes attributes{};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(&read_kernel));
  capability = attributes.ptxVersion;
  return status;
}

}  // namespace outrider::cuda
