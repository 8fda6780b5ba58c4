#include <cmath>
#include <cstring>

#include "base/codebook.h"
#include "device/conformance/checks.h"
#include "device/conformance/storage.h"

namespace outrider::conformance {
namespace {

using Grid = BlockFormat::Grid;

constexpr int kInputs = 512;
constexpr BlockFormat kNestedNibbles{4, 32, true, Grid::kNested};
constexpr BlockFormat kNestedSixBits{6, 16, false, Grid::kNested};
constexpr BlockFormat kZeroPoints{4, 128, true, Grid::kSingle};
constexpr BlockFormat kFloat8{8, 128, false, Grid::kFloat8};
constexpr BlockFormat kNestedPairs{2, 16, true, Grid::kNested};
// Each table reaches the ends of its type.
constexpr CodeLevels kByteLevels{8, 1, {-128, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 127}};
constexpr CodeLevels kShortLevels{
    16,
    0x1p-14F,
    {-16384, -11406, -8603, -6470, -4660, -3027, -1492, 0, 255, 256, 4032, 5536, 7221, 9218, 11845, 16384}};
constexpr BlockFormat kFloatLevels{4, 64, false, Grid::kSingle, kShortLevels};
constexpr BlockFormat kSigns{1, 128, false, Grid::kHalf, {2, 1, {-1, 1}}};
constexpr BlockFormat kNarrowFormats[] = {kSigns, {2, 64}, {2, 256}, kNestedPairs, {3, 16, false, Grid::kNested}};
constexpr BlockFormat kTableFormats[] = {
    kMxfp4, kNvfp4, {4, 32, false, Grid::kHalf, kByteLevels}, {4, 32, false, Grid::kNested, kByteLevels}, kFloatLevels};
constexpr BlockFormat kFormats[] = {{4, 32},
                                    {8, 32},
                                    {4, 32, true, Grid::kHalfFromZero},
                                    {5, 32, true, Grid::kHalfFromZero},
                                    kNestedNibbles,
                                    {5, 32, true, Grid::kNested},
                                    kNestedSixBits,
                                    {4, 32, false, Grid::kSingle},
                                    kZeroPoints,
                                    {8, 64, true, Grid::kSingle},
                                    kFloat8};

std::string describe(BlockFormat format) {
  return fmt::format("{}, grid {}, levels of {} bits, codebook {}", Storage{.blocks = format}.name(),
                     static_cast<int>(format.grid), format.levels.bits, static_cast<int>(format.codebook));
}

CodedMatrix random_codes(Trial& trial, BlockFormat format, int outputs) {
  CodedMatrix matrix{format, outputs, kInputs, kInputs};
  const Matrix noise = trial.random(outputs, kInputs);
  const auto draw = [&](std::size_t index, int bound) {
    return static_cast<int>(((std::bit_cast<std::uint32_t>(noise.values[index]) >> 16) * 40503U >> 5) % bound);
  };
  CodedMatrix::Band all;
  for (std::size_t i = 0; i < noise.values.size(); ++i) {
    const int code = draw(i, format.is_indexed() ? 256 : 1 << format.bits);
    all.codes.push_back(format.grid == Grid::kFloat8 && code % 128 == 127 ? 0 : code);
    if (i % format.group != 0) continue;
    const std::size_t block = i - i % format.block_depth();
    GroupGrid& grid = all.grids.emplace_back();
    grid.scale = std::ldexp(static_cast<float>(1025 + draw(block, 1023)), -20);
    if (format.is_centered()) {
      grid.zero =
          static_cast<std::int16_t>(format.has_offsets ? draw(i + 1, 1 << format.bits) : 1 << (format.bits - 1));
    } else {
      grid.offset = std::ldexp(static_cast<float>(-1025 - draw(block + 1, 1023)), -17);
    }
    if (format.grid == Grid::kPowerOfTwo) grid.scale = std::ldexp(1.0F, -5 - draw(i + 2, 4));
    if (format.grid == Grid::kFloat8Factor) {
      grid.scale = std::ldexp(static_cast<float>(1025 + draw(i - i % kInputs, 1023)), -23);
      grid.scale_factor = static_cast<std::int8_t>(draw(i + 2, 127));
    }
    if (format.grid != Grid::kNested) continue;
    const int factors = (format.has_offsets ? 16 : 64) * (format.is_superblock() ? 1 : 4);
    grid.scale_factor = static_cast<std::int8_t>(draw(i + 2, factors) - (format.has_offsets ? 0 : factors / 2));
    grid.offset_factor = static_cast<std::int8_t>(draw(i + 3, factors));
  }
  // Any bytes are a block of indices, if its scale is finite.
  for (std::size_t block = 0; format.is_indexed() && block < all.grids.size(); ++block) {
    const std::uint16_t scale = to_float16(all.grids[block].scale);
    std::memcpy(&all.codes[block * format.group + layout_of(format.codebook).head_offset()], &scale, sizeof scale);
  }
  matrix.hold(std::move(all));
  return matrix;
}

WeightSpec::Part part_of(const CodedMatrix& codes) { return {codes.dequantized("matrix"), {}, codes}; }

Matrix values_of(const WeightSpec::Part& part) {
  Matrix matrix(static_cast<int>(part.matrix.shape[0]), static_cast<int>(part.matrix.shape[1]));
  matrix.values = part.matrix.to_floats();
  return matrix;
}

void check_matrix(Trial& trial, const CodedMatrix& codes, const Matrix& expected) {
  Device& device = trial.device();
  const WeightSpec spec{.parts = {part_of(codes)}, .dtype = DType::kBFloat16};
  const auto weight = device.load_weight(spec);
  trial.expect(weight->bytes == device.weight_bytes(spec), "the weight's size is not the one foretold");
  // A GPU multiplies in float16, and keeps its grids in that type.
  trial.expect_close("the table", read_weight(trial, *weight), expected,
                     device.memory().is_host ? 0 : tolerance_of(DType::kFloat16));
  Matrix input = trial.random(7, codes.inputs);
  if (codes.format.grid == Grid::kFloat8) input = coarsened(input);
  const Matrix output = trial.multiply(device, {.weight = weight.get()}, input);
  trial.expect_close("the product", output, product(input, expected), kBytes.arithmetic_tolerance());
  trial.expect_same("a row alone", trial.multiply(device, {.weight = weight.get()}, input.slice(6, 1)),
                    output.slice(6, 1));
}

void given_codes(Trial& trial) {
  for (const BlockFormat format : kFormats) {
    trial.about(describe(format));
    const CodedMatrix codes = random_codes(trial, format, 21);
    check_matrix(trial, codes, values_of(part_of(codes)));
  }
}

// Every height of tile, and several panels, must give a row the same bits.
void check_heights(Trial& trial, const CodedMatrix& codes) {
  Device& device = trial.device();
  const auto weight = device.load_weight({.parts = {part_of(codes)}, .dtype = DType::kBFloat16});
  const Matrix input = trial.random(36, kInputs);
  const Matrix output = trial.multiply(device, {.weight = weight.get()}, input);
  trial.expect_close("many rows", output, product(input, values_of(part_of(codes))), kBytes.arithmetic_tolerance());
  for (const int rows : {2, 5, 6}) {
    trial.expect_same("fewer rows", trial.multiply(device, {.weight = weight.get()}, input.slice(rows, rows)),
                      output.slice(rows, rows));
  }
}

// The largest products, all of one sign, must not overflow a narrow sum.
void check_extremes(Trial& trial, const BlockFormat& format) {
  CodedMatrix codes = random_codes(trial, format, 1 << format.bits);
  CodedMatrix::Band all = codes.band(0, codes.outputs);
  for (std::size_t i = 0; i < all.codes.size(); ++i) all.codes[i] = i / kInputs;
  codes.hold(std::move(all));
  Matrix input(2, kInputs);
  for (int i = 0; i < 2 * kInputs; ++i) input.values[i] = i < kInputs ? 1 : -1;
  const auto weight = trial.device().load_weight({.parts = {part_of(codes)}, .dtype = DType::kBFloat16});
  trial.expect_close("the largest sums", trial.multiply(trial.device(), {.weight = weight.get()}, input),
                     product(input, values_of(part_of(codes))), tolerance_of(DType::kFloat16));
}

void check_formats(Trial& trial, std::span<const BlockFormat> formats) {
  for (const BlockFormat& format : formats) {
    trial.about(describe(format));
    const CodedMatrix codes = random_codes(trial, format, 70);
    check_matrix(trial, codes, values_of(part_of(codes)));
    check_heights(trial, codes);
    check_extremes(trial, format);
  }
}

void narrow_codes(Trial& trial) { check_formats(trial, kNarrowFormats); }
void codes_with_levels(Trial& trial) { check_formats(trial, kTableFormats); }

void indexed_codes(Trial& trial) {
  for (const Codebook codebook : {Codebook::kTq1, Codebook::kIq1S, Codebook::kIq1M, Codebook::kIq2Xxs, Codebook::kIq2Xs,
                                  Codebook::kIq2S, Codebook::kIq3Xxs, Codebook::kIq3S}) {
    trial.about(describe(indexed_format(codebook)));
    const CodedMatrix codes = random_codes(trial, indexed_format(codebook), 70);
    check_matrix(trial, codes, values_of(part_of(codes)));
    // From the codes on, all codebooks take the same path.
    if (codebook == Codebook::kIq1M || codebook == Codebook::kIq3Xxs) check_heights(trial, codes);
  }
}

// One format for each way in which grids and codes are unpacked.
void each_kind(Trial& trial) {
  for (const BlockFormat format :
       {kNestedNibbles, kNestedPairs, kZeroPoints, kMxfp4, kNvfp4, indexed_format(Codebook::kIq3Xxs)}) {
    trial.about(describe(format));
    const CodedMatrix codes = random_codes(trial, format, 3);
    check_matrix(trial, codes, values_of(part_of(codes)));
  }
}

void cut_codes(Trial& trial) {
  for (const BlockFormat format :
       {kNestedNibbles, kZeroPoints, kFloat8, BlockFormat{5, 32}, kNestedPairs, BlockFormat{2, 256}, kNvfp4,
        kFloatLevels, kSigns, indexed_format(Codebook::kIq2Xs)}) {
    trial.about(describe(format));
    const CodedMatrix codes = random_codes(trial, format, 9);
    check_matrix(trial, codes.rows(2, 5).columns(216, 100), values_of(part_of(codes)).slice(2, 5).columns(216, 100));
  }
  trial.about("scattered groups of unequal sizes");
  std::vector<int> group_of = counting(0, kInputs);
  for (int& group : group_of) group = group * group % 7 % 4;
  const CodedMatrix scattered = arrange_codes(kZeroPoints, 9, group_of, 4, random_codes(trial, kZeroPoints, 9).read);
  check_matrix(trial, scattered.columns(40, 200), values_of(part_of(scattered)).columns(40, 200));
}

void mixed_parts(Trial& trial) {
  const WeightSpec spec{.parts = {part_of(random_codes(trial, kNestedNibbles, 11)),
                                  part_of(random_codes(trial, kNestedNibbles, 5)),
                                  part_of(random_codes(trial, kNestedSixBits, 7)),
                                  {trial.random(3, kInputs).tensor()}}};
  Device& device = trial.device();
  const auto weight = device.load_weight(spec);
  trial.expect(weight->bytes == device.weight_bytes(spec), "the weight's size is not the one foretold");
  const Matrix down = trial.random(2, kInputs, 0.5F);
  const Matrix up = trial.random(7, 2);
  const auto update = device.load_update(*weight, {{{}, {}, {2, down.values, up.values}, {}}});
  const UpdatedRows updated{0, 3, update.get()};
  const Matrix input = trial.random(3, kInputs);
  const Matrix output = trial.multiply(device, {.weight = weight.get(), .updates = {&updated, 1}}, input);
  int column = 0;
  for (const WeightSpec::Part& part : spec.parts) {
    Matrix expected = product(input, values_of(part));
    if (&part == &spec.parts[2]) expected = expected + product(product(input, down), up);
    trial.expect_close("a part", output.columns(column, expected.width), expected, 2 * kBytes.arithmetic_tolerance());
    column += expected.width;
  }
}

}  // namespace

std::vector<Check> code_checks() {
  return {{"codes/each-kind", each_kind, true}, {"codes/given", given_codes},     {"codes/narrow", narrow_codes},
          {"codes/levels", codes_with_levels},  {"codes/indexed", indexed_codes}, {"codes/cut", cut_codes},
          {"codes/mixed-parts", mixed_parts}};
}

}  // namespace outrider::conformance
