#include "device/fixture.h"

#include <algorithm>
#include <cmath>
#include <string>

OUTRIDER_DECLARE_KERNELS(emulated_avx512)
OUTRIDER_DECLARE_KERNELS(emulated_bf16_vnni)

namespace outrider {
namespace {

std::vector<cpu::KernelSet> tested_sets() {
  std::vector<cpu::KernelSet> sets = cpu::supported_kernel_sets();
#if defined(__x86_64__)
  sets.push_back({"emulated-avx512", &cpu::emulated_avx512::kFloatKernels, &cpu::emulated_avx512::kIntegerKernels});
  sets.push_back(
      {"emulated-avx512-bf16", &cpu::emulated_bf16_vnni::kFloatKernels, &cpu::emulated_bf16_vnni::kIntegerKernels});
#else
  // The host's run has covered it, and emulation is slow.
  if (sets.size() > 1) sets.pop_back();
#endif
  return sets;
}

std::string name_of_set(const testing::TestParamInfo<cpu::KernelSet>& info) {
  std::string name(info.param.name);
  std::ranges::replace(name, '-', '_');
  return name;
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(Kernels, DeviceTest, testing::ValuesIn(tested_sets()), name_of_set);

Matrix DeviceTest::random(int count, int width, float deviation) {
  Matrix matrix(count, width);
  std::normal_distribution<float> normal(0, deviation);
  for (float& value : matrix.values) value = from_bfloat16(to_bfloat16(normal(generator_)));
  return matrix;
}

double relative_error(const Matrix& actual, const Matrix& expected) {
  double errors = 0;
  double squares = 0;
  for (std::size_t i = 0; i < expected.values.size(); ++i) {
    errors += std::pow(double{actual.values.at(i)} - expected.values[i], 2);
    squares += std::pow(double{expected.values[i]}, 2);
  }
  return std::sqrt(errors / squares);
}

}  // namespace outrider
