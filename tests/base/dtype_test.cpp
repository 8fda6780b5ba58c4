#include "base/dtype.h"

#include <gtest/gtest.h>

#include <limits>
#include <numeric>
#include <vector>

#include "base/host_tensor.h"
#include "outrider/error.h"

namespace outrider {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// A 16-bit format, with its values as IEEE 754 defines them.
struct Format {
  DType type;
  int fraction_bits;
  int bias;
  float (*widen)(std::uint16_t);
  std::uint16_t (*narrow)(float);

  int infinity() const { return (2 * bias + 1) << fraction_bits; }

  double value(int bits) const {
    const int exponent = bits >> fraction_bits;
    const int one = 1 << fraction_bits;
    return std::ldexp(bits % one + (exponent > 0 ? one : 0), std::max(exponent, 1) - bias - fraction_bits);
  }
};

class NarrowFloat : public testing::TestWithParam<Format> {};

TEST_P(NarrowFloat, EveryFiniteValueSurvivesBothWays) {
  const Format& format = GetParam();
  for (int bits = 0; bits < format.infinity(); ++bits) {
    const auto value = static_cast<float>(format.value(bits));
    ASSERT_EQ(format.widen(bits), value);
    ASSERT_EQ(format.widen(bits | 0x8000), -value);
    ASSERT_EQ(format.narrow(value), bits);
    ASSERT_EQ(format.narrow(-value), bits | 0x8000);
  }
}

TEST_P(NarrowFloat, EveryMidpointRoundsToEven) {
  const Format& format = GetParam();
  for (int bits = 0; bits < format.infinity(); ++bits) {
    const auto midpoint = static_cast<float>((format.value(bits) + format.value(bits + 1)) / 2);
    ASSERT_EQ(format.narrow(std::nextafter(midpoint, 0.0F)), bits);
    ASSERT_EQ(format.narrow(midpoint), bits + bits % 2);
    ASSERT_EQ(format.narrow(std::nextafter(midpoint, kInfinity)), bits + 1);
  }
}

TEST_P(NarrowFloat, KeepsInfinitiesAndNans) {
  const Format& format = GetParam();
  EXPECT_EQ(format.widen(format.narrow(-kInfinity)), -kInfinity);
  EXPECT_EQ(format.widen(format.narrow(std::numeric_limits<float>::max())), kInfinity);
  for (const std::uint32_t nan : {0x7f800001U, 0x7fc00000U, 0xffffffffU}) {
    EXPECT_TRUE(std::isnan(format.widen(format.narrow(std::bit_cast<float>(nan)))));
  }
}

TEST_P(NarrowFloat, ConvertsLongArraysAtAnyAlignment) {
  const Format& format = GetParam();
  std::vector<double> source(2500);
  std::iota(source.begin(), source.end(), -1000.25);
  std::vector<std::byte> narrow(source.size() * 2 + 1);
  std::vector<float> wide(source.size());
  convert(reinterpret_cast<const std::byte*>(source.data()), DType::kFloat64, &narrow[1], format.type, source.size());
  convert(&narrow[1], format.type, reinterpret_cast<std::byte*>(wide.data()), DType::kFloat32, source.size());
  for (std::size_t i = 0; i < source.size(); ++i) {
    ASSERT_EQ(wide[i], format.widen(format.narrow(static_cast<float>(source[i]))));
  }
}

INSTANTIATE_TEST_SUITE_P(Formats, NarrowFloat,
                         testing::Values(Format{DType::kFloat16, 10, 15, from_float16, to_float16},
                                         Format{DType::kBFloat16, 7, 127, from_bfloat16, to_bfloat16}),
                         [](const auto& test) { return std::string(name_of(test.param.type)); });

TEST(HostTensor, TransposesAndSlices) {
  std::vector<float> values(37 * 5);
  std::iota(values.begin(), values.end(), 0.0F);
  const HostTensor part = HostTensor::from_floats("w", {37, 5}, values).transposed().rows(2, 3);
  ASSERT_EQ(describe_shape(part.shape), "[3, 37]");
  const std::vector<float> read = part.to_floats();
  for (int i = 0; i < 3 * 37; ++i) ASSERT_EQ(read[i], values[i % 37 * 5 + 2 + i / 37]);
  EXPECT_THROW(part.to_integers(), Error);
}

}  // namespace
}  // namespace outrider
