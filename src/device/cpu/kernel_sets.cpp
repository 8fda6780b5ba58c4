#include "device/cpu/kernel_sets.h"

#include "base/error.h"

#if defined(__x86_64__)
#include <cpuid.h>
OUTRIDER_DECLARE_KERNELS(avx2)
OUTRIDER_DECLARE_KERNELS(avx_vnni)
OUTRIDER_DECLARE_KERNELS(avx512)
OUTRIDER_DECLARE_KERNELS(avx512_vnni)
OUTRIDER_DECLARE_KERNELS(avx512_bf16)
#elif defined(__aarch64__)
#include <sys/auxv.h>
OUTRIDER_DECLARE_KERNELS(neon)
OUTRIDER_DECLARE_KERNELS(neon_dotprod)
OUTRIDER_DECLARE_KERNELS(neon_i8mm)
#endif
OUTRIDER_DECLARE_KERNELS(portable)

namespace outrider::cpu {
namespace {

#if defined(__x86_64__)
// For the features that not every compiler's builtin knows.
bool has_leaf_bit(unsigned leaf, unsigned subleaf, int word, unsigned bit) {
  unsigned words[4] = {};
  return __get_cpuid_count(leaf, subleaf, &words[0], &words[1], &words[2], &words[3]) != 0 && (words[word] & bit) != 0;
}

void add_native_sets(std::vector<KernelSet>& sets) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_leaf_bit(1, 0, 2, bit_F16C)) return;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    if (__builtin_cpu_supports("avx512vnni")) {
      sets.push_back({"avx512-vnni", &avx512::kFloatKernels, &avx512_vnni::kIntegerKernels});
      if (__builtin_cpu_supports("avx512bf16")) {
        // The bfloat16 dot product runs at twice the speed of float32 on AMD's cores, and at half of it on Intel's.
        sets.insert(__builtin_cpu_is("amd") ? sets.begin() : sets.end(),
                    {"avx512-bf16", &avx512_bf16::kFloatKernels, &avx512_vnni::kIntegerKernels});
      }
    }
    sets.push_back({"avx512", &avx512::kFloatKernels, &avx512::kIntegerKernels});
  }
  if (has_leaf_bit(7, 1, 0, bit_AVXVNNI))
    sets.push_back({"avx-vnni", &avx2::kFloatKernels, &avx_vnni::kIntegerKernels});
  sets.push_back({"avx2", &avx2::kFloatKernels, &avx2::kIntegerKernels});
}
#elif defined(__aarch64__)
void add_native_sets(std::vector<KernelSet>& sets) {
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) {
    if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0)
      sets.push_back({"neon-i8mm", &neon::kFloatKernels, &neon_i8mm::kIntegerKernels});
    sets.push_back({"neon-dotprod", &neon::kFloatKernels, &neon_dotprod::kIntegerKernels});
  }
  sets.push_back({"neon", &neon::kFloatKernels, &neon::kIntegerKernels});
}
#else
void add_native_sets(std::vector<KernelSet>& /*sets*/) {}
#endif

}  // namespace

const CodeKernels& KernelSet::codes(const BlockFormat& blocks) const {
  if (blocks.grid == BlockFormat::Grid::kFloat8) return floats->scaled_float8;
  for (const auto& [bits, level_bits, is_superblock, kernels] : integers->entries) {
    if (bits == blocks.bits && level_bits == blocks.levels.bits && is_superblock == blocks.is_superblock())
      return kernels;
  }
  fail("the CPU has no kernels for codes of {} bits with levels of {}", blocks.bits, blocks.levels.bits);
}

// Asking the CPU is slow in a virtual machine.
const std::vector<KernelSet>& supported_kernel_sets() {
  static const std::vector<KernelSet> kSets = [] {
    std::vector<KernelSet> sets;
    add_native_sets(sets);
    sets.push_back({"portable", &portable::kFloatKernels, &portable::kIntegerKernels});
    return sets;
  }();
  return kSets;
}

}  // namespace outrider::cpu
