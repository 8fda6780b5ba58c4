#include "device/cpu/kernel_sets.h"

#include <cerrno>
#include <system_error>

#include "base/error.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
OUTRIDER_DECLARE_KERNELS(avx2)
OUTRIDER_DECLARE_KERNELS(avx_vnni)
OUTRIDER_DECLARE_KERNELS(avx512)
OUTRIDER_DECLARE_KERNELS(avx512_vnni)
OUTRIDER_DECLARE_KERNELS(avx512_bf16)
OUTRIDER_DECLARE_AMX_KERNELS(avx512_amx)
#elif defined(__aarch64__)
#include <sys/auxv.h>
OUTRIDER_DECLARE_KERNELS(neon)
OUTRIDER_DECLARE_KERNELS(neon_bf16)
OUTRIDER_DECLARE_KERNELS(neon_dotprod)
OUTRIDER_DECLARE_KERNELS(neon_i8mm)
#endif
OUTRIDER_DECLARE_KERNELS(portable)

namespace outrider::cpu {
namespace {

struct CpuSurvey {
  std::vector<KernelSet> sets;
  std::optional<std::string> amx_refusal;
};

#if defined(__x86_64__)
// For the features that not every compiler's builtin knows.
bool has_leaf_bit(unsigned leaf, unsigned subleaf, int word, unsigned bit) {
  unsigned words[4] = {};
  return __get_cpuid_count(leaf, subleaf, &words[0], &words[1], &words[2], &words[3]) != 0 && (words[word] & bit) != 0;
}

// Linux lets a process use the tile registers once it has asked. They add 8 KiB to a signal's frame, so it refuses if
// any thread has an alternate stack too small for that.
std::optional<std::string> request_tiles() {
  constexpr long kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr long kTileData = 18;
  if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0) return std::nullopt;
  const int error = errno;
  if (error == ENOSPC) return "AMX is not used, because a thread of this process has too small a stack for signals";
  return fmt::format("AMX is not used, because the system refuses it ({}); it needs Linux 5.16 or later",
                     std::generic_category().message(error));
}

void add_amx_sets(CpuSurvey& survey) {
  for (const int bit : {22, 24, 25}) {  // AMX-BF16, AMX-TILE and AMX-INT8.
    if (!has_leaf_bit(7, 0, 3, 1U << bit)) return;
  }
  survey.amx_refusal = request_tiles();
  if (survey.amx_refusal) return;
  const IntegerKernels* integers = &avx512_amx::integer_kernels();
  survey.sets.insert(survey.sets.begin(), {{"amx-bf16", &avx512_amx::float_kernels(), integers, true},
                                           {"amx-int8", &avx512::kFloatKernels, integers, true}});
}

void add_native_sets(CpuSurvey& survey) {
  std::vector<KernelSet>& sets = survey.sets;
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_leaf_bit(1, 0, 2, bit_F16C)) return;
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    if (__builtin_cpu_supports("avx512vnni")) {
      sets.push_back({"avx512-vnni", &avx512::kFloatKernels, &avx512_vnni::kIntegerKernels});
      if (__builtin_cpu_supports("avx512bf16")) {
        // The bfloat16 dot product runs at twice the speed of float32 on AMD's cores, and at half of it on Intel's.
        sets.insert(__builtin_cpu_is("amd") ? sets.begin() : sets.end(),
                    {"avx512-bf16", &avx512_bf16::kFloatKernels, &avx512_vnni::kIntegerKernels});
        add_amx_sets(survey);
      }
    }
    sets.push_back({"avx512", &avx512::kFloatKernels, &avx512::kIntegerKernels});
  }
  if (has_leaf_bit(7, 1, 0, bit_AVXVNNI))
    sets.push_back({"avx-vnni", &avx2::kFloatKernels, &avx_vnni::kIntegerKernels});
  sets.push_back({"avx2", &avx2::kFloatKernels, &avx2::kIntegerKernels});
}
#elif defined(__aarch64__)
// As are Graviton's, Grace's and Axion's. Linux answers for the register, which programs may not read.
bool has_arms_own_cores() {
  if ((getauxval(AT_HWCAP) & HWCAP_CPUID) == 0) return false;
  std::uint64_t main_id = 0;
  asm volatile("mrs %0, midr_el1" : "=r"(main_id));
  return (main_id >> 24 & 0xff) == 0x41;
}

void add_native_sets(CpuSurvey& survey) {
  std::vector<KernelSet>& sets = survey.sets;
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) {
    if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) {
      sets.push_back({"neon-i8mm", &neon::kFloatKernels, &neon_i8mm::kIntegerKernels});
      // Only Arm's own cores are known to multiply bfloat16 faster than float32.
      if ((getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0) {
        sets.insert(has_arms_own_cores() ? sets.begin() : sets.end(),
                    {"neon-bf16", &neon_bf16::kFloatKernels, &neon_i8mm::kIntegerKernels, true});
      }
    }
    sets.push_back({"neon-dotprod", &neon::kFloatKernels, &neon_dotprod::kIntegerKernels});
  }
  sets.push_back({"neon", &neon::kFloatKernels, &neon::kIntegerKernels});
}
#else
void add_native_sets(CpuSurvey& /*survey*/) {}
#endif

// Asking the CPU is slow in a virtual machine.
const CpuSurvey& survey_cpu() {
  static const CpuSurvey kSurvey = [] {
    CpuSurvey survey;
    add_native_sets(survey);
    survey.sets.push_back({"portable", &portable::kFloatKernels, &portable::kIntegerKernels});
    return survey;
  }();
  return kSurvey;
}

}  // namespace

const CodeKernels& KernelSet::codes(const BlockFormat& blocks) const {
  if (blocks.grid == BlockFormat::Grid::kFloat8) return floats->scaled_float8;
  for (const auto& [bits, level_bits, is_superblock, kernels] : integers->entries) {
    if (bits == blocks.bits && level_bits == blocks.levels.bits && is_superblock == blocks.is_superblock())
      return kernels;
  }
  fail("the CPU has no kernels for codes of {} bits with levels of {}", blocks.bits, blocks.levels.bits);
}

const std::vector<KernelSet>& supported_kernel_sets() { return survey_cpu().sets; }

const std::optional<std::string>& amx_refusal() { return survey_cpu().amx_refusal; }

}  // namespace outrider::cpu
