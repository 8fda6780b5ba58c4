#include "device/cpu/kernel_choice.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"

namespace outrider::cpu {
namespace {

using testing::HasSubstr;

const KernelSet& portable_set() { return supported_kernel_sets().back(); }

// Each is well within every tolerance, but wrong in the last bits once there are many rows.
void spoil(const PanelProduct& product) {
  for (int i = 0; product.rows > 6 && i < product.rows * portable_set().floats->panel_width; ++i)
    product.sums[i] *= 1 + 0x1p-22F;
}

void multiply_bfloat16_badly(const PanelProduct& product) {
  portable_set().floats->bfloat16.multiply(product);
  spoil(product);
}

void multiply_codes_badly(const PanelProduct& product) {
  portable_set().codes(product.blocks).multiply(product);
  spoil(product);
}

void attend_badly(const AttentionSegment& segment) {
  portable_set().floats->bfloat16.attend(segment);
  for (int row = 0; segment.rows > 16 && row < segment.rows; ++row) segment.result.totals[row] *= 1 + 0x1p-22F;
}

class KernelChoice : public testing::Test {
 protected:
  FloatKernels floats = *portable_set().floats;
  IntegerKernels integers = *portable_set().integers;
  const KernelSet sets[2] = {{"first", &floats, &integers, true}, portable_set()};

  void expect_fallback(const std::string& check) {
    testing::internal::CaptureStderr();
    const std::string_view chosen = choose_kernels(sets, std::nullopt).name;
    EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("the first kernels compute wrong results (" + check));
    EXPECT_EQ(chosen, "portable");
  }
};

TEST_F(KernelChoice, TakesTheFirstSetOrTheWantedOne) {
  EXPECT_EQ(choose_kernels(sets, std::nullopt).name, "first");
  EXPECT_EQ(choose_kernels(sets, "portable").name, "portable");
}

TEST_F(KernelChoice, PassesOverWrongFloatProducts) {
  floats.bfloat16.multiply = multiply_bfloat16_badly;
  expect_fallback("linear");
}

TEST_F(KernelChoice, PassesOverWrongIntegerProducts) {
  for (IntegerKernels::Entry& entry : integers.entries) entry.kernels.multiply = multiply_codes_badly;
  expect_fallback("linear");
}

TEST_F(KernelChoice, PassesOverWrongAttention) {
  floats.bfloat16.attend = attend_badly;
  expect_fallback("attention");
}

TEST_F(KernelChoice, RefusesAWantedSetThatIsWrong) {
  floats.bfloat16.multiply = multiply_bfloat16_badly;
  EXPECT_THAT([&] { choose_kernels(sets, "first"); }, testing::ThrowsMessage<Error>(HasSubstr("wrong results")));
}

}  // namespace
}  // namespace outrider::cpu
