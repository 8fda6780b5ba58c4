// What the conformance suite does not ask of AMX's kernels.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "amx_model.h"
#include "device/conformance/storage.h"
#include "device/cpu/cpu_device.h"
#include "device/cpu/kernel_choice.h"

OUTRIDER_DECLARE_KERNELS(emulated_bf16_vnni)
OUTRIDER_DECLARE_AMX_KERNELS(emulated_amx)

namespace outrider {
namespace {

using conformance::Matrix;
using conformance::Trial;
using Grid = BlockFormat::Grid;

cpu::KernelSet modelled_amx() {
  return {"modelled", &cpu::emulated_amx::float_kernels(), &cpu::emulated_amx::integer_kernels(), true};
}

CodedMatrix random_matrix(const BlockFormat& format, int outputs, int inputs) {
  std::minstd_rand random(inputs);
  const auto draw = [&](int bound) { return static_cast<int>(random() % bound); };
  CodedMatrix::Band all;
  GroupGrid grid;
  for (int i = 0; i < outputs * inputs; ++i) {
    all.codes.push_back(draw(1 << format.bits));
    if (i % (format.grid == Grid::kFloat8Factor ? inputs : format.block_depth()) == 0) {
      grid.scale = format.grid == Grid::kPowerOfTwo ? 1.0F / static_cast<float>(2 << draw(8))
                                                    : static_cast<float>(1025 + draw(1023)) * 0x1p-20F;
      if (!format.is_centered()) grid.offset = static_cast<float>(-1025 - draw(1023)) * 0x1p-17F;
    }
    if (i % format.group != 0) continue;
    if (format.is_centered())
      grid.zero = static_cast<std::int16_t>(format.has_offsets ? draw(1 << format.bits) : 1 << (format.bits - 1));
    if (format.grid == Grid::kNested || format.grid == Grid::kFloat8Factor) {
      grid.scale_factor = static_cast<std::int8_t>(draw(64));
      grid.offset_factor = static_cast<std::int8_t>(draw(64));
    }
    all.grids.push_back(grid);
  }
  CodedMatrix matrix{format, outputs, inputs, inputs};
  matrix.hold(std::move(all));
  return matrix;
}

// On a machine that has VNNI, that is the instruction itself.
cpu::KernelSet vnni() {
  for (const cpu::KernelSet& set : cpu::supported_kernel_sets()) {
    if (set.name == "avx512-vnni") return set;
  }
  return {"emulated", &cpu::emulated_bf16_vnni::kFloatKernels, &cpu::emulated_bf16_vnni::kIntegerKernels};
}

TEST(Amx, IntegersHaveTheBitsOfVnni) {
  constexpr CodeLevels kLevels{8, 1, {-128, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 127}};
  const auto tiles = make_cpu_device(modelled_amx(), {});
  const auto vectors = make_cpu_device(vnni(), {});
  Trial trial(*tiles, *vectors, Trial::Form::kFull);
  for (const BlockFormat& format : {BlockFormat{8, 32},
                                    {8, 96},
                                    {8, 256},
                                    {8, 128, true, Grid::kSingle},
                                    {6, 16, false, Grid::kNested},
                                    {5, 32, true, Grid::kNested},
                                    {5, 32, true, Grid::kHalfFromZero},
                                    {4, 32},
                                    {4, 80},
                                    {4, 64, true},
                                    {4, 32, true, Grid::kNested},
                                    {4, 128, true, Grid::kSingle},
                                    {2, 256},
                                    {4, 32, false, Grid::kHalf, kLevels},
                                    {4, 32, false, Grid::kNested, kLevels},
                                    kMxfp4,
                                    kNvfp4}) {
    // Past a strip, and with a last one that is short where the format allows.
    const int inputs = (256 / format.block_depth() + (format.group == 256 ? 3 : 1)) * format.block_depth();
    const CodedMatrix codes = random_matrix(format, 9, inputs);
    const WeightSpec spec{.parts = {{codes.dequantized("matrix"), {}, codes}}, .dtype = DType::kBFloat16};
    const auto weight = tiles->load_weight(spec);
    const Matrix input = trial.random(19, inputs);
    const Matrix expected = trial.multiply(*vectors, {.weight = vectors->load_weight(spec).get()}, input);
    for (const int rows : {7, 16, 19}) {
      trial.about(fmt::format("{} bits in groups of {}, {} rows", format.bits, format.group, rows));
      amx_model::counts() = {};
      trial.expect_same("the product", trial.multiply(*tiles, {.weight = weight.get()}, input.slice(0, rows)),
                        expected.slice(0, rows));
      trial.expect(amx_model::counts().products > 0, "tiles were not used");
    }
  }
  EXPECT_THAT(trial.failures(), testing::IsEmpty());
}

TEST(Amx, AThreadKeepsItsConfigurationUntilAnotherLibraryChangesIt) {
  const auto device = make_cpu_device(modelled_amx(), {});
  Trial trial(*device, *device, Trial::Form::kFull);
  const Matrix input = trial.random(9, 192);
  for (const conformance::Storage& storage : {conformance::kBFloats, conformance::kNibbles}) {
    const auto weight = storage.load(*device, {{trial.random(130, 192).tensor()}});
    const Matrix expected = trial.multiply(*device, {.weight = weight.get()}, input);
    const char without_tiles[64] = {1};
    amx_model::ldtilecfg(without_tiles);
    amx_model::counts() = {};
    for (int round = 0; round < 2; ++round)
      EXPECT_EQ(trial.multiply(*device, {.weight = weight.get()}, input).values, expected.values);
    EXPECT_EQ(amx_model::counts().configurations, 1);
  }
}

TEST(Amx, CountsTheOperationsOfItsPeak) {
  const cpu::KernelSet set = modelled_amx();
  amx_model::counts() = {};
  EXPECT_EQ(set.floats->bfloat16.run_at_peak(8), 8 * 2 * 16 * 16 * 32);
  EXPECT_EQ(set.codes({8, 32}).run_at_peak(8), 8 * 2 * 16 * 16 * 64);
  EXPECT_EQ(amx_model::counts().products, 16);
}

TEST(Amx, PassesItsCheckAtStart) {
  amx_model::counts() = {};
  EXPECT_EQ(cpu::check_kernels(modelled_amx()).value_or(""), "");
  EXPECT_GT(amx_model::counts().products, 0);
}

}  // namespace
}  // namespace outrider
