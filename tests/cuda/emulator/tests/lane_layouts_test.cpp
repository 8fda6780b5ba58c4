// The emulator and our kernels were written from one reading of the PTX manual. CuTe's traits are NVIDIA's own.
#include "cuda/emulator/runtime/lane_layouts.h"

#include <gtest/gtest.h>

#include "cuda/emulator/runtime/matrix_descriptor.h"
#include "device/cuda/kernels/swizzled_tile.h"

// CuTe's headers of traits do not stand alone.
// clang-format off
#include <cute/tensor.hpp>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm89.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>
// clang-format on

namespace {

constexpr int kLanes = 32;

// `layout` takes a lane and the number of one of its values to an index, and so must `index_of`.
template <typename Layout, typename IndexOf>
void expect_layout(const char* operand, Layout layout, int values, IndexOf index_of) {
  ASSERT_EQ(int{cute::size<0>(layout)}, kLanes) << operand;
  ASSERT_EQ(int{cute::size<1>(layout)}, values) << operand;
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int value = 0; value < values; ++value)
      ASSERT_EQ(index_of(lane, value), int{layout(lane, value)}) << operand << ", lane " << lane << ", value " << value;
  }
}

// CuTe's indices are column-major, in A as M x K, B as N x K and the sums as M x N.
template <typename Instruction>
void expect_mma_layouts(int per_word) {
  using Traits = cute::MMA_Traits<Instruction>;
  constexpr int kRows = cute::size<0>(typename Traits::Shape_MNK{});
  constexpr int kColumns = cute::size<1>(typename Traits::Shape_MNK{});
  expect_layout("A", typename Traits::ALayout{}, 4 * per_word, [&](int lane, int value) {
    const auto [row, depth] = emulator::place_in_a(lane, value, per_word);
    return row + kRows * depth;
  });
  expect_layout("B", typename Traits::BLayout{}, 2 * per_word, [&](int lane, int value) {
    const auto [depth, column] = emulator::place_in_b(lane, value, per_word);
    return column + kColumns * depth;
  });
  expect_layout("sums", typename Traits::CLayout{}, 4, [](int lane, int value) {
    const auto [row, column] = emulator::place_in_sums(lane, value);
    return row + kRows * column;
  });
}

// A copy's layouts number bits: the one that a lane receives has the number of the one that another lane named.
template <typename Instruction>
void expect_ldmatrix_layout(bool is_transposed) {
  using Traits = cute::Copy_Traits<Instruction>;
  constexpr int kBits = 16;
  expect_layout("lines", typename Traits::DstLayout{}, 8 * kBits, [&](int lane, int bit) {
    const auto [line, column] = emulator::place_in_lines(lane, bit / kBits, is_transposed);
    return int{typename Traits::SrcLayout{}(line, column * kBits + bit % kBits)};
  });
}

// Each warp of the four has 16 of the 64 rows.
template <typename Instruction>
void expect_wgmma_layouts(int tiles) {
  using Traits = cute::MMA_Traits<Instruction>;
  const auto expect = [](const char* operand, auto layout, int values, auto place_of) {
    ASSERT_EQ(int{cute::size(layout)}, 4 * kLanes * values) << operand;
    for (int index = 0; index < 4 * kLanes * values; ++index) {
      const int thread = index / values, value = index % values;
      const auto [row, column] = place_of(thread % kLanes, value);
      ASSERT_EQ(thread / kLanes * 16 + row + 64 * column, int{layout(thread, value)}) << operand << ", " << index;
    }
  };
  expect("A", typename Traits::ALayout{}, 16, [](int lane, int value) { return emulator::place_in_a(lane, value, 4); });
  expect("sums", typename Traits::CLayout{}, 4 * tiles, emulator::place_in_sums);
}

TEST(LaneLayouts, OfWgmmaAreCutes) {
  expect_wgmma_layouts<cute::SM90_64x8x32_F32E4M3E4M3_RS_TN<>>(1);
  expect_wgmma_layouts<cute::SM90_64x16x32_F32E4M3E4M3_RS_TN<>>(2);
  expect_wgmma_layouts<cute::SM90_64x32x32_F32E4M3E4M3_RS_TN<>>(4);
  expect_wgmma_layouts<cute::SM90_64x64x32_F32E4M3E4M3_RS_TN<>>(8);
}

// The kernels' tile, their descriptor and the emulator's reading of it, each against CuTe's.
TEST(LaneLayouts, OfSwizzledTilesAreCutes) {
  using outrider::cuda::SwizzledTile;
  using Code = cute::float_e4m3_t;
  constexpr unsigned kAddress = 5 * SwizzledTile::kAlignment;
  alignas(SwizzledTile::kAlignment) static Code codes[64 * 64];
  const auto layout = cute::tile_to_shape(cute::GMMA::Layout_K_SW64_Atom<Code>{}, cute::Shape<cute::_64, cute::_64>{});
  const auto tile = cute::make_tensor(cute::make_smem_ptr(codes), layout);
  for (int half = 0; half < 2; ++half) {
    const auto part = cute::local_tile(tile, cute::Shape<cute::_64, cute::_32>{}, cute::make_coord(0, half));
    testing::internal::CaptureStdout();  // It complains that the host has no shared addresses.
    cute::GmmaDescriptor expected = cute::GMMA::make_gmma_desc<cute::GMMA::Major::K>(part);
    testing::internal::GetCapturedStdout();
    expected.bitfield.start_address_ = (kAddress + (&part(0, 0) - codes)) / 16;
    ASSERT_EQ(SwizzledTile::descriptor(kAddress, half), expected.desc_);

    const emulator::MatrixDescriptor descriptor{expected.desc_};
    ASSERT_TRUE(descriptor.is_known());
    for (int index = 0; index < 64 * 32; ++index) {
      const int row = index / 32, depth = index % 32;
      ASSERT_EQ(SwizzledTile::offset(row, 2 * half + depth / 16) + depth % 16, &part(row, depth) - codes) << index;
      ASSERT_EQ(descriptor.address_of(row, depth) - kAddress, &part(row, depth) - codes) << index;
    }
  }
}

TEST(LaneLayouts, OfFloat16MmaAreCutes) { expect_mma_layouts<cute::SM80_16x8x16_F32F16F16F32_TN>(2); }
TEST(LaneLayouts, OfBfloat16MmaAreCutes) { expect_mma_layouts<cute::SM80_16x8x16_F32BF16BF16F32_TN>(2); }
TEST(LaneLayouts, OfFloat8MmaAreCutes) { expect_mma_layouts<cute::SM89_16x8x32_F32E4M3E4M3F32_TN>(4); }
TEST(LaneLayouts, OfLdmatrixAreCutes) { expect_ldmatrix_layout<cute::SM75_U32x4_LDSM_N>(false); }
TEST(LaneLayouts, OfTransposedLdmatrixAreCutes) { expect_ldmatrix_layout<cute::SM75_U16x8_LDSM_T>(true); }

}  // namespace
