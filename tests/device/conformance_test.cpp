// The conformance suite, on every set of CPU kernels that this machine can run or emulate.
#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <tuple>

#include "device/conformance/suite.h"
#include "device/cpu/cpu_device.h"

OUTRIDER_DECLARE_KERNELS(emulated_avx512)
OUTRIDER_DECLARE_KERNELS(emulated_bf16_vnni)
OUTRIDER_DECLARE_AMX_KERNELS(emulated_amx)

namespace outrider {
namespace {

using Case = std::tuple<cpu::KernelSet, conformance::Check>;

std::vector<cpu::KernelSet> tested_sets() {
  std::vector<cpu::KernelSet> sets = cpu::supported_kernel_sets();
#if defined(__x86_64__)
  sets.push_back({"emulated-avx512", &cpu::emulated_avx512::kFloatKernels, &cpu::emulated_avx512::kIntegerKernels});
  sets.push_back(
      {"emulated-avx512-bf16", &cpu::emulated_bf16_vnni::kFloatKernels, &cpu::emulated_bf16_vnni::kIntegerKernels});
  sets.push_back({"emulated-amx-bf16", &cpu::emulated_amx::float_kernels(), &cpu::emulated_amx::integer_kernels()});
#else
  // The host's run has covered it, and emulation is slow.
  if (sets.size() > 1) sets.pop_back();
#endif
  return sets;
}

std::string name_of_case(const testing::TestParamInfo<Case>& info) {
  const auto& [set, check] = info.param;
  std::string name = std::string(set.name) + "_" + std::string(check.name);
  std::ranges::replace_if(name, [](char letter) { return letter == '-' || letter == '/'; }, '_');
  return name;
}

using Conformance = testing::TestWithParam<Case>;

TEST_P(Conformance, HoldsOnOneThreadAndOnSeveral) {
  const auto& [set, check] = GetParam();
  const auto device = make_cpu_device(set, {.threads = 1});
  const auto threaded = make_cpu_device(set, {.threads = 3});
  for (const std::string& failure : run_check(check, *device, *threaded)) ADD_FAILURE() << failure;
}

INSTANTIATE_TEST_SUITE_P(Kernels, Conformance,
                         testing::Combine(testing::ValuesIn(tested_sets()),
                                          testing::ValuesIn(conformance::all_checks())),
                         name_of_case);

TEST(ShortForm, PassesOnTheCpu) {
  EXPECT_EQ(conformance::find_fault(*make_cpu_device(tested_sets().front(), {})).value_or(""), "");
}

}  // namespace
}  // namespace outrider
