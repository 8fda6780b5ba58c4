#pragma once

#include <type_traits>

#include "device/cpu/kernels/elementwise.h"
#include "device/cpu/kernels/formats.h"
#include "device/cpu/kernels/kernels.h"

// The softmax of one segment. The positions that a row does not see get a weight of exactly zero.
namespace outrider::cpu::OUTRIDER_ISA {

// Scoring may run a panel past the last tile.
inline constexpr int kScoreStride = kSegmentPositions + 64 + 16;

struct TileRange {
  int begin;
  int end;
};

template <typename Format>
inline constexpr bool kSumsIntegers = std::is_same_v<typename Format::Sum, Ints>;

// Writes values as integers, as large as a sum of `terms` products allows, and returns what their unit is worth.
template <typename Format>
OUTRIDER_INLINE float round_inputs(const float* values, int count, float largest, int terms,
                                   typename Format::Input* inputs) {
  const auto limit = static_cast<float>(smaller(INT16_MAX, INT32_MAX / 128 / terms));
  const float inverse = largest > 1e-30F && largest < kInfinity ? limit / largest : 0;
  for (int i = 0; i < count; i += kLanes) Format::store_input(inputs + i, load(values + i) * inverse);
  return largest / limit;
}

OUTRIDER_INLINE int tile_depth(const AttentionSegment& segment) {
  return segment.second_half != 0 ? segment.depth / 2 : segment.depth;
}

// Where an 8-bit tile has its keys' scales. Its values' follow them.
OUTRIDER_INLINE std::ptrdiff_t offset_of_scales(const AttentionSegment& segment) {
  return std::ptrdiff_t{2} * kTileSlots * tile_depth(segment);
}

// e^x for x up to 0, within 0.0001 of itself, where bfloat16 rounds by 0.004. Exactly 0 below -87.
OUTRIDER_INLINE Floats rough_exponential(Floats x) {
  const Floats log2e = splat(1.44269504F);
  const Floats shifted = multiply_add(x, log2e, splat(kRounder + 127));
  const Floats rest = multiply_add(x, log2e, kRounder + 127 - shifted);
  Floats series = multiply_add(rest, splat(0.05500896F), splat(0.24221137F));
  series = multiply_add(series, rest, splat(0.69328297F));
  series = multiply_add(series, rest, splat(1));
  return x < -87.0F ? Floats{} : series * bits_as<Floats>(bits_as<Words>(shifted) << 23);
}

// Each stage takes all rows before the next begins, so that one row's work hides another's latency.
template <typename Format>
class SegmentSoftmax {
 public:
  // For the segment's `rows` from `first` on.
  OUTRIDER_INLINE SegmentSoftmax(const AttentionSegment& segment, int first, int rows, TileRange range)
      : segment_(segment), first_(first), rows_(rows), begin_(range.begin * kTileSlots), end_(range.end * kTileSlots) {}

  // Notes each row's maximum and total. Integer weights are in `units`.
  __attribute__((noinline)) void weigh(float* scores, typename Format::Input* weights, float* units) const {
    for (std::ptrdiff_t row = 0; row < rows_; ++row) note_maximum(first_ + row, scores + row * kScoreStride);
    for (std::ptrdiff_t row = 0; row < rows_; ++row)
      units[row] = exponentiate(first_ + row, scores + row * kScoreStride, weights + row * kScoreStride);
    if constexpr (kSumsIntegers<Format>) {
      for (std::ptrdiff_t row = 0, at = begin_; row < rows_; ++row, at += kScoreStride)
        units[row] = round_inputs<Format>(scores + at, end_ - begin_, units[row], kSegmentPositions, weights + at);
    }
  }

 private:
  OUTRIDER_INLINE void note_maximum(std::ptrdiff_t row, float* scores) const {
    const int first = begin_;
    const int last = end_;
    const int begin = segment_.begins[row] - segment_.first_position;
    const int end = segment_.ends[row] - segment_.first_position;
    const auto mask = [&](int from, int to) {
      for (int i = from; i < to; i += kLanes) {
        const Ints positions = lane_numbers() + i;
        store(scores + i, ((positions >= begin) & (positions < end)) ? load(scores + i) : splat(-kInfinity));
      }
    };
    if (const float cap = segment_.cap; cap != 0) {
      for (int i = first; i < last; i += kLanes) store(scores + i, capped(load(scores + i), cap));
    }
    mask(first, smaller(begin, last));
    mask(larger(end, first) / kLanes * kLanes, last);
    // Finite, so that a row which sees nothing here subtracts no infinity from another.
    Floats best = splat(-__FLT_MAX__);
    for (int i = first; i < last; i += kLanes) best = larger(load(scores + i), best);
    segment_.result.maxima[row] = largest_lane(best);
  }

  // Integer weights are left in `scores`, and it returns their largest.
  OUTRIDER_INLINE float exponentiate(std::ptrdiff_t row, float* scores, typename Format::Input* weights) const {
    const Floats maximum = splat(segment_.result.maxima[row]);
    const std::byte* const* tiles = segment_.tiles;
    const std::ptrdiff_t scales_at = offset_of_scales(segment_) + kTileSlots * sizeof(float);
    Floats sums{};
    Floats largest{};
    for (std::size_t i = begin_, end = end_; i < end; i += kLanes) {
      const Floats score = load(scores + i) - maximum;
      Floats weight = sizeof(*weights) == 2 ? rough_exponential(score) : exponential(score);
      sums += weight;
      if constexpr (Format::kScaledTo != 0)
        weight *= load(tiles[i / kTileSlots] + scales_at + i % kTileSlots * sizeof(float));
      if constexpr (kSumsIntegers<Format>) {
        store(scores + i, weight);
        largest = larger(weight, largest);
      } else {
        Format::store_input(weights + i, weight);
      }
    }
    segment_.result.totals[row] = sum_of_lanes(sums);
    return kSumsIntegers<Format> ? largest_lane(largest) : 1;
  }

  const AttentionSegment& segment_;
  int first_;
  int rows_;
  int begin_;
  int end_;
};

}  // namespace outrider::cpu::OUTRIDER_ISA
