#pragma once

#include "device/cpu/kernels/amx/tiles.h"
#include "device/cpu/kernels/kernels.h"

// TDPBF16PS sums a step's even and odd products apart, and only then adds both to the running sum. No vector
// instruction rounds so, and therefore even one row is multiplied in tiles. The steps follow from the depth alone.
namespace outrider::cpu::OUTRIDER_ISA {

// In bytes of a row, whose depth is a multiple of kDepthAlignment.
OUTRIDER_INLINE int bfloat16_step(int depth) { return 2 * depth % kAmxRowBytes == 0 ? kAmxRowBytes : kAmxRowBytes / 2; }

// The four tiles of sums, as one or two rows of them. In a square, each tile that is loaded serves two products. The
// function `at(column)` says where a column of tiles begins, and strides are in bytes.
template <int RowTiles>
struct SumTiles {
  static constexpr int kColumns = kSumTiles / RowTiles;

  static OUTRIDER_INLINE void clear() {
    for_each_constant<kSumTiles>([]<int Sums>() OUTRIDER_INLINE_LAMBDA { tilezero<Sums>(); });
  }

  template <typename Address>
  static OUTRIDER_INLINE void load(const Address& at, std::ptrdiff_t stride) {
    for_each_constant<kSumTiles>([&]<int Sums>()
                                     OUTRIDER_INLINE_LAMBDA { tileloadd<Sums>(place_of(Sums, at, stride), stride); });
  }

  template <typename Address>
  static OUTRIDER_INLINE void store(const Address& at, std::ptrdiff_t stride) {
    for_each_constant<kSumTiles>([&]<int Sums>()
                                     OUTRIDER_INLINE_LAMBDA { tilestored<Sums>(place_of(Sums, at, stride), stride); });
  }

  // Tiles are not renamed, so each is loaded just before its first product, when its last reader is furthest behind.
  template <typename Address>
  static OUTRIDER_INLINE void add_step(const std::byte* input, std::ptrdiff_t input_stride, const Address& at,
                                       std::ptrdiff_t weight_stride) {
    for_each_constant<kSumTiles>([&]<int Sums>() OUTRIDER_INLINE_LAMBDA {
      constexpr int kRow = Sums / kColumns;
      constexpr int kColumn = Sums % kColumns;
      constexpr int kWeights = kWeightTile + kColumn % 2;
      if constexpr (kColumn == 0) tileloadd<kInputTile + kRow>(input + kRow * kAmxRows * input_stride, input_stride);
      if constexpr (kRow == 0) tileloadd<kWeights>(at(kColumn), weight_stride);
      tdpbf16ps<Sums, kInputTile + kRow, kWeights>();
    });
  }

 private:
  template <typename Address>
  static OUTRIDER_INLINE std::byte* place_of(int tile, const Address& at, std::ptrdiff_t stride) {
    return reinterpret_cast<std::byte*>(at(tile % kColumns)) + tile / kColumns * kAmxRows * stride;
  }
};

// Calls visit.operator()<RowTiles>(first row, rows).
template <typename Visit>
OUTRIDER_INLINE void for_each_row_block(int rows, const Visit& visit) {
  int first = 0;
  for (; rows - first > kAmxRows; first += 2 * kAmxRows)
    visit.template operator()<2>(first, smaller(rows - first, 2 * kAmxRows));
  if (first < rows) visit.template operator()<1>(first, rows - first);
}

// As in walk_panels, all rows pass over a block of a panel while together they prefetch the next. The more rows, the
// longer the block, up to what stays in the L2 cache.
inline void multiply_bfloat16_in_tiles(const PanelProduct& product) {
  constexpr int kBlockDepthPerTile = 128;
  constexpr int kLongestBlock = 2048;
  constexpr std::ptrdiff_t kSumStride = kPanelWidth * sizeof(float);
  const int step = bfloat16_step(product.depth);
  const int tiles = (product.rows + kAmxRows - 1) / kAmxRows;
  const int lines_per_step = (step * kPanelWidth / kCacheLine + tiles - 1) / tiles;
  // These count the bytes of one row, or of one output.
  const std::ptrdiff_t all = std::ptrdiff_t{2} * product.depth;
  const std::ptrdiff_t block = std::ptrdiff_t{2} * smaller(tiles * kBlockDepthPerTile, kLongestBlock);

  for (std::ptrdiff_t begin = 0; begin < all; begin += block) {
    const std::ptrdiff_t end = smaller(begin + block, all);
    for (std::ptrdiff_t panel = 0; panel < product.panels; ++panel) {
      const std::byte* const weights = product.weights + panel * product.panel_stride * all * kPanelWidth;
      const std::byte* ahead = weights + (begin + smaller(block, all)) * kPanelWidth;
      for_each_row_block(product.rows, [&]<int RowTiles>(int row, int rows) {
        using Sums = SumTiles<RowTiles>;
        configure_tiles(rows, step);
        const std::ptrdiff_t stride = product.input_stride;
        const std::byte* const input = product.input + row * stride;
        for (std::ptrdiff_t left = 0; left < kTileVectors; left += Sums::kColumns) {
          float* const sums = product.sums + (panel * product.rows + row) * kPanelWidth;
          const auto sums_at = [&](int column) OUTRIDER_INLINE_LAMBDA { return sums + (left + column) * kLanes; };
          if (begin > 0 || product.add_to_sums) {
            Sums::load(sums_at, kSumStride);
          } else {
            Sums::clear();
          }
          for (std::ptrdiff_t done = begin; done < end; done += step) {
            const auto weights_at = [&](int column) OUTRIDER_INLINE_LAMBDA {
              return weights + done * kPanelWidth + (left + column) * kAmxRowBytes;
            };
            Sums::add_step(input + done, stride, weights_at, kWeightStride);
            ahead = prefetch_lines(ahead, lines_per_step);
          }
          Sums::store(sums_at, kSumStride);
        }
      });
    }
  }
}

}  // namespace outrider::cpu::OUTRIDER_ISA
