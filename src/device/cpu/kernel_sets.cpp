#include "device/cpu/kernel_sets.h"

namespace outrider::cpu {

std::vector<KernelSet> supported_kernel_sets() {
  std::vector<KernelSet> sets;
#if defined(__x86_64__)
  const bool has_avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back({"avx512", &avx512::kKernels});
    if (__builtin_cpu_supports("avx512bf16")) {
      // The bfloat16 dot product runs at twice the speed of float32 on AMD's cores, and at half of it on Intel's.
      sets.insert(__builtin_cpu_is("amd") ? sets.begin() : sets.end(), {"avx512-bf16", &avx512_bf16::kKernels});
    }
  }
  if (has_avx2) sets.push_back({"avx2", &avx2::kKernels});
#elif defined(__aarch64__)
  sets.push_back({"neon", &neon::kKernels});
#endif
  sets.push_back({"portable", &portable::kKernels});
  return sets;
}

}  // namespace outrider::cpu
