#include "device/cuda/kernels/probes.h"

#include <algorithm>

#include "device/cuda/kernels/primitives.h"
#include "device/selection.h"

namespace outrider::cuda {
namespace {

constexpr int kProbeThreads = 256;

template <typename Visit>
__device__ __forceinline__ void for_each_word(std::int64_t words, const Visit& visit) {
  const std::int64_t threads = std::int64_t{gridDim.x} * kProbeThreads;
  for (std::int64_t i = std::int64_t{blockIdx.x} * kProbeThreads + thread_index(); i < words; i += threads) visit(i);
}

__global__ void __launch_bounds__(kProbeThreads) noise_kernel(const NoiseArgs args) {
  for_each_word(args.words, [&](std::int64_t i) {
    const auto bits = static_cast<unsigned>(noise::advance(args.seed, i));
    // Without the second bit of any nibble, neither an E4M3 code nor a float16 scale is NaN.
    static_cast<unsigned*>(args.values)[i] = args.type == Element::kFloat8E4M3 ? bits & 0xbbbbbbbb
                                             : args.type == Element::kBFloat16 ? (bits & 0x83ff83ff) | 0x3c003c00
                                                                               : (bits & 0x9fff9fff) | 0x20002000;
  });
}

__global__ void __launch_bounds__(kProbeThreads) compare_kernel(const CompareArgs args) {
  for_each_word(args.words, [&](std::int64_t i) {
    if (static_cast<const unsigned*>(args.first)[i] != static_cast<const unsigned*>(args.second)[i]) *args.differs = 1;
  });
}

dim3 probe_grid(std::int64_t words) {
  constexpr std::int64_t kBlockWords = 64 * std::int64_t{kProbeThreads};
  return {static_cast<unsigned>(std::min<std::int64_t>(divide_up(words, kBlockWords), 4096))};
}

}  // namespace

Launch fill_with_noise(const NoiseArgs& args) {
  return {&noise_kernel, probe_grid(args.words), kProbeThreads, 0, args};
}

Launch compare_words(const CompareArgs& args) {
  return {&compare_kernel, probe_grid(args.words), kProbeThreads, 0, args};
}

}  // namespace outrider::cuda
