#include <cmath>
#include <limits>
#include <numeric>

#include "device/fixture.h"

namespace outrider {
namespace {

struct Storage {
  DType dtype;
  std::optional<BlockFormat> blocks;
  double tolerance;  // On normal weights and inputs.
};

const Storage kStorages[] = {{DType::kFloat32, {}, 1e-6},
                             {DType::kBFloat16, {}, 5e-3},
                             {DType::kFloat16, {}, 1e-3},
                             {DType::kBFloat16, BlockFormat{8, 96, false}, 0.015},
                             {DType::kFloat32, BlockFormat{8, 16, true}, 0.015},
                             {DType::kFloat16, BlockFormat{6, 16, false}, 0.04},
                             {DType::kBFloat16, BlockFormat{5, 64, true}, 0.065},
                             {DType::kBFloat16, BlockFormat{4, 64, true}, 0.13},
                             {DType::kBFloat16, BlockFormat{4, 32, false}, 0.16},
                             {DType::kBFloat16, BlockFormat{4, 128, true}, 0.14}};

Matrix product(const Matrix& input, const Matrix& weight) {
  Matrix output(input.count, weight.count);
  for (int row = 0; row < input.count; ++row) {
    for (int column = 0; column < weight.count; ++column) {
      const float* values = &input.values[static_cast<std::size_t>(row) * input.width];
      output.at(row, column) = static_cast<float>(std::inner_product(
          values, values + input.width, &weight.values[static_cast<std::size_t>(column) * weight.width], 0.0));
    }
  }
  return output;
}

double activated(double x, Activation activation) {
  if (activation == Activation::kRelu) return std::max(x, 0.0);
  if (activation == Activation::kSilu) return x / (1 + std::exp(-x));
  if (activation == Activation::kGelu) return x / 2 * (1 + std::erf(x / std::sqrt(2)));
  if (activation == Activation::kGeluTanh) return x / 2 * (1 + std::tanh(0.7978845608 * (x + 0.044715 * x * x * x)));
  return x;
}

HostTensor vector_of(const Matrix& row) { return HostTensor::from_floats("vector", {row.width}, row.values); }

TEST_P(DeviceTest, LinearMatchesTheReferenceAndNoRowDependsOnAnother) {
  Matrix input = random(31, 200);
  const Matrix first = random(45, 200);
  const Matrix second = random(26, 200);
  Matrix both = first;
  both.values.insert(both.values.end(), second.values.begin(), second.values.end());
  both.count += second.count;
  for (const Storage& storage : kStorages) {
    SCOPED_TRACE(&storage - kStorages);
    const auto weight =
        device_->load_weight({{{first.tensor()}, {second.tensor()}}, false, storage.dtype, storage.blocks});
    Matrix together(input.count, both.count);
    threaded_->linear({.input = input.rows(), .weight = weight.get(), .output = together.rows()});
    EXPECT_LT(relative_error(together, product(input, both)), storage.tolerance);

    Matrix in_parts(input.count, both.count);
    int row = 0;
    for (const int count : {1, 2, 3, 4, 5, 6, 10}) {
      device_->linear({.input = input.rows().slice(row, count),
                       .weight = weight.get(),
                       .output = in_parts.rows().slice(row, count)});
      row += count;
    }
    EXPECT_EQ(in_parts.values, together.values);
  }
}

TEST_P(DeviceTest, ADeepMatrixIsSummedAlikeInEveryBlockSize) {
  Matrix input = random(30, 4500);
  const Matrix matrix = random(9, 4500);
  for (const Storage& storage : {kStorages[0], kStorages[3]}) {
    const auto weight = device_->load_weight({{{matrix.tensor()}}, false, storage.dtype, storage.blocks});
    Matrix together(30, 9);
    Matrix alone(1, 9);
    device_->linear({.input = input.rows(), .weight = weight.get(), .output = together.rows()});
    device_->linear({.input = input.rows().slice(29, 1), .weight = weight.get(), .output = alone.rows()});
    EXPECT_LT(relative_error(together, product(input, matrix)), 4 * storage.tolerance);
    EXPECT_EQ(alone.values, device_->download(together.rows().slice(29, 1)));
  }
}

TEST_P(DeviceTest, TheEpilogueNormalizesGatesAndAccumulates) {
  Matrix input = random(3, 50);
  const Matrix gate = random(37, 50, 0.3F);
  const Matrix value = random(37, 50);
  const Matrix bias = random(1, 37);
  const Matrix gain = random(2, 50);
  const auto weight = device_->load_weight({{{gate.tensor(), vector_of(bias)}, {value.tensor()}}, true});
  for (const Activation activation : {Activation::kRelu, Activation::kSilu, Activation::kGelu, Activation::kGeluTanh}) {
    const bool centered = activation != Activation::kSilu;
    Matrix normed = input;
    for (int row = 0; row < 3; ++row) {
      const float* values = &input.at(row, 0);
      const double mean = centered ? std::accumulate(values, values + 50, 0.0) / 50 : 0;
      const double variance = std::inner_product(values, values + 50, values, 0.0) / 50 - mean * mean;
      for (int i = 0; i < 50; ++i)
        normed.at(row, i) =
            static_cast<float>((values[i] - mean) / std::sqrt(variance + 0.5) * gain.at(0, i) + gain.at(1, i));
    }
    Matrix output = random(3, 37);
    Matrix expected = output;
    const Matrix gates = product(normed, gate);
    const Matrix values = product(normed, value);
    for (int i = 0; i < 3 * 37; ++i)
      expected.values[i] +=
          static_cast<float>(activated(gates.values[i] + bias.values[i % 37], activation) * values.values[i]);
    device_->linear({input.rows(), NormOp{&gain.values[0], &gain.values[50], 0.5F, centered}, weight.get(), activation,
                     true, output.rows()});
    EXPECT_LT(relative_error(output, expected), 2e-6);
  }
}

TEST_P(DeviceTest, AnInputOrderDecidesWhichInputsShareAGroup) {
  // Odd inputs have tiny weights and large values, so both vanish in a group that they share with even ones.
  Matrix input = random(3, 120);
  Matrix matrix = random(20, 120);
  std::vector<int> order(120);
  for (int i = 0; i < 120; ++i) {
    const bool odd = i % 2 == 1 && i < 112;
    order[odd ? 64 + i / 2 : i < 112 ? i / 2 : i - 56] = i;
    for (int row = 0; odd && row < 3; ++row) input.at(row, i) *= 1000;
    for (int row = 0; odd && row < 20; ++row) matrix.at(row, i) /= 1000;
  }
  WeightSpec spec{.parts = {{matrix.tensor()}}, .blocks = BlockFormat{8, 64, false}};
  const auto error = [&] {
    const auto weight = device_->load_weight(spec);
    Matrix output(3, 20);
    device_->linear({.input = input.rows(), .weight = weight.get(), .output = output.rows()});
    return relative_error(output, product(input, matrix));
  };
  EXPECT_GT(error(), 0.3);
  spec.input_order = order;
  EXPECT_LT(error(), 0.015);

  const auto table = device_->load_weight(spec);
  const TokenId token = 7;
  Matrix row(1, 120);
  device_->embed({.table = table.get(), .tokens = {&token, 1}, .output = row.rows()});
  for (int i = 0; i < 112; ++i) EXPECT_NEAR(row.at(0, i), matrix.at(7, i), i % 2 == 1 ? 2e-5 : 2e-2) << i;
}

TEST_P(DeviceTest, IntegerSumsNeverSaturate) {
  Matrix input(2, 128);
  Matrix matrix(3, 128);
  for (int i = 0; i < 128; ++i) {
    input.at(0, i) = 1;
    input.at(1, i) = -1;
    matrix.at(0, i) = 1;
    // With offsets, these put all codes but one at the top and at the bottom.
    matrix.at(1, i) = i % 64 == 0 ? -1 : 1;
    matrix.at(2, i) = -matrix.at(1, i);
  }
  for (const int bits : {4, 5, 6, 8}) {
    for (const auto& [group, has_offsets] : {std::pair(64, false), std::pair(64, true), std::pair(128, true)}) {
      const auto weight =
          device_->load_weight({.parts = {{matrix.tensor()}}, .blocks = BlockFormat{bits, group, has_offsets}});
      Matrix output(2, 3);
      device_->linear({.input = input.rows(), .weight = weight.get(), .output = output.rows()});
      EXPECT_LT(relative_error(output, product(input, matrix)), 2e-3) << bits << has_offsets;
    }
  }
}

TEST_P(DeviceTest, AnInputThatIsNotFiniteSpoilsOnlyItsOwnRow) {
  Matrix input = random(3, 64);
  input.at(0, 7) = std::numeric_limits<float>::quiet_NaN();
  input.at(2, 9) = std::numeric_limits<float>::infinity();
  for (const Storage& storage : kStorages) {
    const auto weight = device_->load_weight({{{random(1, 64).tensor()}}, false, storage.dtype, storage.blocks});
    Matrix output(3, 1);
    device_->linear({.input = input.rows(), .weight = weight.get(), .output = output.rows()});
    EXPECT_TRUE(!std::isfinite(output.values[0]) && std::isfinite(output.values[1]) &&
                !std::isfinite(output.values[2]));
  }
}

TEST_P(DeviceTest, EmbeddingsAreTheRowsOfTheMatrix) {
  const Matrix table = random(70, 100);
  std::vector<TokenId> tokens(70);
  std::iota(tokens.begin(), tokens.end(), 0);
  for (const Storage& storage : kStorages) {
    const auto weight = device_->load_weight({{{table.tensor()}}, false, storage.dtype, storage.blocks});
    Matrix output = table;
    device_->embed({weight.get(), tokens, 3, true, output.rows()});
    for (int i = 0; i < 7000; ++i) output.values[i] = (output.values[i] - table.values[i]) / 3;
    EXPECT_LT(relative_error(output, table), storage.tolerance);
  }
}

TEST_P(DeviceTest, TheSearchedGridBeatsTheBestUniformOneForNormalWeights) {
  const Matrix table = random(16, 1024);
  std::vector<TokenId> tokens(16);
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto weight = device_->load_weight({.parts = {{table.tensor()}}, .blocks = BlockFormat{4, 64, true}});
  Matrix output(16, 1024);
  device_->embed({.table = weight.get(), .tokens = tokens, .output = output.rows()});
  // Max's table gives 0.107 for one grid of 16 even steps, and a grid from each group's extremes gives 0.089.
  EXPECT_LT(relative_error(output, table), 0.088);
}

TEST_P(DeviceTest, EachRunOfRowsGetsItsOwnUpdate) {
  constexpr int kInputs = 40;
  constexpr int kOutputs = 43;
  Matrix input = random(12, kInputs);
  const Matrix base[] = {random(kOutputs, kInputs), random(kOutputs, kInputs)};
  const Matrix base_bias = random(1, kOutputs);
  const Matrix scale = random(1, kOutputs);
  const Matrix bias = random(1, kOutputs);
  const Matrix down[] = {random(3, kInputs), random(37, kInputs)};
  const Matrix up[] = {random(kOutputs, 3), random(kOutputs, 37, 0.2F)};
  // Rows 1 to 3 change the second part alone, and rows 5 to 11 change both, with the first's scale and bias.
  const UpdateSpec second_only{{{}, {37, down[1].values, up[1].values}}};
  const UpdateSpec both{{{3, down[0].values, up[0].values, scale.values, bias.values}, second_only.parts[1]}};
  const Matrix plain[] = {product(input, base[0]), product(input, base[1])};
  const Matrix low[] = {product(product(input, down[0]), up[0]), product(product(input, down[1]), up[1])};

  for (const Storage& storage : {kStorages[0], kStorages[1], kStorages[3]}) {
    for (const bool gated : {false, true}) {
      Matrix expected(12, gated ? kOutputs : 2 * kOutputs);
      for (int row = 0; row < 12; ++row) {
        for (int i = 0; i < kOutputs; ++i) {
          const float a = row >= 5 ? (plain[0].at(row, i) + low[0].at(row, i)) * scale.values[i] + bias.values[i]
                                   : plain[0].at(row, i) + base_bias.values[i];
          const float b = plain[1].at(row, i) + (row == 0 || row == 4 ? 0 : low[1].at(row, i));
          expected.at(row, i) = gated ? a * b : a;
          if (!gated) expected.at(row, kOutputs + i) = b;
        }
      }
      const auto weight = device_->load_weight(
          {{{base[0].tensor(), vector_of(base_bias)}, {base[1].tensor()}}, gated, storage.dtype, storage.blocks});
      const auto first = device_->make_loader()->load_update(*weight, second_only);
      const auto second = device_->load_update(*weight, both);
      const UpdatedRows runs[] = {{1, 3, first.get()}, {5, 7, second.get()}};
      Matrix together(12, expected.width);
      threaded_->linear({.input = input.rows(), .weight = weight.get(), .output = together.rows(), .updates = runs});
      EXPECT_LT(relative_error(together, expected), 2 * storage.tolerance);

      Matrix alone(12, expected.width);
      for (int row = 0; row < 12; ++row) {
        const UpdatedRows own{0, 1, row < 5 ? first.get() : second.get()};
        device_->linear({.input = input.rows().slice(row, 1),
                         .weight = weight.get(),
                         .output = alone.rows().slice(row, 1),
                         .updates = {&own, row == 0 || row == 4 ? 0U : 1U}});
      }
      EXPECT_EQ(alone.values, together.values);
    }
  }
}

}  // namespace
}  // namespace outrider
