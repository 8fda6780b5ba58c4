#pragma once

#include "device/cpu/kernels/amx/float_matmul.h"
#include "device/cpu/kernels/attention.h"

// Attention over a bfloat16 cache, whose keys and values both lie as tiles of weights. Values are summed in steps of
// one tile of the cache, so a step that a row does not see adds exactly zero to it.
namespace outrider::cpu::OUTRIDER_ISA {

template <int RowTiles>
class TileAttention {
 public:
  OUTRIDER_INLINE TileAttention(const AttentionSegment& segment, int first, int rows, TileRange range)
      : segment_(segment), first_(first), rows_(rows), range_(range), depth_(tile_depth(segment)) {}

  OUTRIDER_INLINE void run() const {
    alignas(kCacheLine) float scores[RowTiles * kAmxRows][kScoreStride];
    alignas(kCacheLine) BFloat16::Input weights[RowTiles * kAmxRows][kScoreStride];
    score_keys(scores[0]);
    for (int row = 0; row < rows_; ++row) {
      const float scale = segment_.scales[first_ + row];
      for (int i = range_.begin * kTileSlots; i < range_.end * kTileSlots; i += kLanes)
        store(scores[row] + i, load(scores[row] + i) * scale);
    }
    float units[RowTiles * kAmxRows];
    SegmentSoftmax<BFloat16>(segment_, first_, rows_, range_).weigh(scores[0], weights[0], units);
    add_values(reinterpret_cast<const std::byte*>(weights));
  }

 private:
  using Sums = SumTiles<RowTiles>;
  static constexpr std::ptrdiff_t kSize = sizeof(BFloat16::Stored);

  // The first rows to read a part of the cache ask for the same part of the next segment.
  OUTRIDER_INLINE const std::byte* read(int tile, std::ptrdiff_t offset, int lines, std::ptrdiff_t stride) const {
    if (first_ == 0) prefetch_lines(segment_.upcoming[tile] + offset, lines, stride);
    return segment_.tiles[tile] + offset;
  }

  // Here and below, the columns past the last repeat it.
  OUTRIDER_INLINE void score_keys(float* scores) const {
    const int step = bfloat16_step(depth_);
    const std::ptrdiff_t stride = segment_.depth * kSize;
    configure_tiles(rows_, step);
    for (int left = range_.begin; left < range_.end; left += Sums::kColumns) {
      const auto tile_at = [&](int column) OUTRIDER_INLINE_LAMBDA { return smaller(left + column, range_.end - 1); };
      const std::byte* queries = segment_.queries + first_ * stride;
      Sums::clear();
      for (std::ptrdiff_t half = 0; half * depth_ < segment_.depth; ++half) {
        for (std::ptrdiff_t done = 0; done < depth_ * kSize; done += step, queries += step) {
          const std::ptrdiff_t offset = half * second_half() + done * kTileSlots;
          const auto keys_at = [&](int column) OUTRIDER_INLINE_LAMBDA {
            return read(tile_at(column), offset, step / 4, kAmxRowBytes);
          };
          Sums::add_step(queries, stride, keys_at, kAmxRowBytes);
        }
      }
      Sums::store([&](int column) OUTRIDER_INLINE_LAMBDA { return scores + tile_at(column) * kTileSlots; },
                  kScoreStride * sizeof(float));
    }
  }

  OUTRIDER_INLINE void add_values(const std::byte* weights) const {
    constexpr int kStep = kTileSlots * kSize;
    constexpr int kPairBytes = 2 * kSize;
    const std::ptrdiff_t stride = std::ptrdiff_t{depth_} * kPairBytes;
    configure_tiles(rows_, kStep);
    for (std::ptrdiff_t half = 0; half * depth_ < segment_.depth; ++half) {
      const std::ptrdiff_t values = half * second_half() + std::ptrdiff_t{depth_} * kStep;
      float* const outputs = segment_.result.outputs + std::ptrdiff_t{first_} * segment_.depth + half * depth_;
      for (int left = 0; left < depth_; left += Sums::kColumns * kLanes) {
        const auto feature_at = [&](int column) OUTRIDER_INLINE_LAMBDA {
          return std::ptrdiff_t{smaller(left + column * kLanes, depth_ - kLanes)};
        };
        Sums::clear();
        for (int tile = range_.begin; tile < range_.end; ++tile) {
          const auto values_at = [&](int column) OUTRIDER_INLINE_LAMBDA {
            return read(tile, values + feature_at(column) * kPairBytes, kTileSlots / 2, stride);
          };
          Sums::add_step(weights + tile * kStep, kScoreStride * kSize, values_at, stride);
        }
        Sums::store([&](int column) OUTRIDER_INLINE_LAMBDA { return outputs + feature_at(column); },
                    segment_.depth * std::ptrdiff_t{sizeof(float)});
      }
    }
  }

  OUTRIDER_INLINE std::ptrdiff_t second_half() const { return static_cast<std::ptrdiff_t>(segment_.second_half); }

  const AttentionSegment& segment_;
  const int first_;
  const int rows_;
  const TileRange range_;
  const int depth_;  // Of a tile of the cache.
};

inline void attend_in_tiles(const AttentionSegment& segment) {
  for (int row = 0; row < segment.rows; ++row) segment.result.totals[row] = 0;
  for_each_row_block(segment.rows, [&]<int RowTiles>(int first, int rows) {
    if (const TileRange range = tiles_seen(segment, first, rows); range.end > 0)
      TileAttention<RowTiles>(segment, first, rows, range).run();
  });
}

}  // namespace outrider::cpu::OUTRIDER_ISA
