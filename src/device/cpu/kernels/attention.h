#pragma once

#include <type_traits>

#include "device/cpu/kernels/elementwise.h"
#include "device/cpu/kernels/formats.h"
#include "device/cpu/kernels/kernels.h"

// Flash attention over one segment. A position's lane, and its partner in a pair, follow from its number alone. The
// positions that a row does not see get a weight of exactly zero, and the cache holds only finite values, so a row's
// sums are the same whichever other rows share its tile.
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

template <typename Format>
float to_query(const float* values, int count, std::byte* query) {
  if constexpr (kSumsIntegers<Format>) {
    return round_inputs<Format>(values, count, largest_magnitude(values, count), count,
                                reinterpret_cast<typename Format::Input*>(query));
  } else {
    to_input<Format>(values, count, query);
    return 1;
  }
}

template <typename Format>
OUTRIDER_INLINE const typename Format::Stored* keys_of(const AttentionSegment& segment, int tile) {
  return reinterpret_cast<const typename Format::Stored*>(segment.tiles[tile]);
}

OUTRIDER_INLINE int tile_depth(const AttentionSegment& segment) {
  return segment.second_half != 0 ? segment.depth / 2 : segment.depth;
}

OUTRIDER_INLINE std::ptrdiff_t distance_ahead(const AttentionSegment& segment, int tile) {
  return reinterpret_cast<std::intptr_t>(segment.upcoming[tile]) - reinterpret_cast<std::intptr_t>(segment.tiles[tile]);
}

// Of the keys, or of the values, at a vector's worth of positions.
template <typename Format>
OUTRIDER_INLINE Floats scales_at(const AttentionSegment& segment, int position, bool of_values) {
  const auto* scales = reinterpret_cast<const float*>(keys_of<Format>(segment, position / kTileSlots) +
                                                      2 * kTileSlots * tile_depth(segment));
  return load(scales + (of_values ? kTileSlots : 0) + position % kTileSlots);
}

// One or two rows need more vectors to keep enough sums in flight.
template <int Height>
inline constexpr int kVectorsFor = Height <= 2 ? 4 : kTileVectors;

// Asks for what a step will read in the next segment. `vector` counts the step's loads, of which only some start a
// line.
template <typename Format>
OUTRIDER_INLINE void prefetch_ahead(const void* address, std::ptrdiff_t distance, int vector) {
  if (vector * kLanes * Format::kGroup * sizeof(typename Format::Stored) % kCacheLine != 0) return;
  __builtin_prefetch(static_cast<const std::byte*>(address) + distance, 0, 2);
}

template <typename Format, int Height, bool Prefetch>
__attribute__((noinline)) void score_keys(const AttentionSegment& segment, int first, TileRange range, float* scores) {
  using Stored = typename Format::Stored;
  constexpr int kVectors = kVectorsFor<Height>;
  constexpr int kPerTile = kTileSlots / kLanes;
  constexpr int kTiles = (kVectors + kPerTile - 1) / kPerTile;
  const int depth = segment.depth;
  const float* scales = segment.scales + first;
  const auto* queries = reinterpret_cast<const typename Format::Input*>(segment.queries) + first * depth;
  for (int position = range.begin * kTileSlots; position < range.end * kTileSlots; position += kVectors * kLanes) {
    const Stored* keys[kTiles];
    std::ptrdiff_t distances[kTiles];
    OUTRIDER_UNROLL
    for (int i = 0; i < kTiles; ++i) {
      const int index = smaller(position / kTileSlots + i, range.end - 1);
      keys[i] = keys_of<Format>(segment, index) + position % kTileSlots * Format::kGroup;
      distances[i] = distance_ahead(segment, index);
    }
    Tile<typename Format::Sum, Height, kVectors> tile;
    tile.clear();
    std::ptrdiff_t offset = 0;
    const auto address = [&](int vector) OUTRIDER_INLINE_LAMBDA {
      return keys[vector / kPerTile] + offset + vector % kPerTile * kLanes * Format::kGroup;
    };
    int feature = 0;
    do {
      const int end = feature + tile_depth(segment);
      do {
        OUTRIDER_UNROLL
        for (int vector = 0; Prefetch && vector < kVectors; ++vector) {
          prefetch_ahead<Format>(address(vector), distances[vector / kPerTile], vector % kPerTile);
        }
        add_step<Format>(tile, queries + feature, depth, address);
        offset += kTileSlots * Format::kGroup;
        feature += Format::kGroup;
      } while (feature < end);
      offset = static_cast<std::ptrdiff_t>(segment.second_half / sizeof(Stored));
    } while (feature < depth);
    tile.for_each([=](auto& sum, int row, int vector) OUTRIDER_INLINE_LAMBDA {
      store(scores + row * kScoreStride + position + vector * kLanes,
            __builtin_convertvector(sum, Floats) * scales[row]);
    });
  }
}

// Turns one row's scores into weights, notes their maximum and total, and returns what their unit is worth.
template <typename Format>
__attribute__((noinline)) float weigh_scores(const AttentionSegment& segment, int row, TileRange range, float* scores,
                                             typename Format::Input* weights) {
  const int first = range.begin * kTileSlots;
  const int last = range.end * kTileSlots;
  const int begin = segment.begins[row] - segment.first_position;
  const int end = segment.ends[row] - segment.first_position;
  const auto mask = [&](int from, int to) {
    for (int i = from; i < to; i += kLanes) {
      const Ints positions = lane_numbers() + i;
      store(scores + i, ((positions >= begin) & (positions < end)) ? load(scores + i) : splat(-kInfinity));
    }
  };
  if constexpr (Format::kScaledTo != 0) {
    for (int i = first; i < last; i += kLanes)
      store(scores + i, load(scores + i) * scales_at<Format>(segment, i, false));
  }
  if (const float cap = segment.cap; cap != 0) {
    for (int i = first; i < last; i += kLanes) store(scores + i, capped(load(scores + i), cap));
  }
  mask(first, smaller(begin, last));
  mask(larger(end, first) / kLanes * kLanes, last);

  // Finite, so that a row which sees nothing here subtracts no infinity from another.
  Floats best = splat(-__FLT_MAX__);
  for (int i = first; i < last; i += kLanes) best = larger(load(scores + i), best);
  const float maximum = largest_lane(best);
  Floats sums{};
  Floats largest{};
  for (int i = first; i < last; i += kLanes) {
    Floats weight = exponential(load(scores + i) - maximum);
    sums += weight;
    if constexpr (Format::kScaledTo != 0) weight *= scales_at<Format>(segment, i, true);
    if constexpr (kSumsIntegers<Format>) {
      store(scores + i, weight);
      largest = larger(weight, largest);
    } else {
      Format::store_input(weights + i, weight);
    }
  }
  segment.result.maxima[row] = maximum;
  segment.result.totals[row] = sum_of_lanes(sums);
  if constexpr (!kSumsIntegers<Format>) return 1;
  return round_inputs<Format>(scores + first, last - first, largest_lane(largest), kSegmentPositions, weights + first);
}

template <typename Format, int Height, int Vectors, bool Prefetch>
__attribute__((noinline)) void add_values(const AttentionSegment& segment, int first, TileRange range, int feature,
                                          const typename Format::Input* weights, const float* units) {
  const std::ptrdiff_t depth = tile_depth(segment);
  const auto second_half = static_cast<std::ptrdiff_t>(segment.second_half / sizeof(typename Format::Stored));
  const std::ptrdiff_t offset =
      kTileSlots * depth +
      (feature < depth ? feature * Format::kGroup : second_half + (feature - depth) * Format::kGroup);
  Tile<typename Format::Sum, Height, Vectors> tile;
  tile.clear();
  int index = range.begin;
  do {
    const auto* values = keys_of<Format>(segment, index) + offset;
    const auto* input = weights + index * kTileSlots;
    const std::ptrdiff_t distance = distance_ahead(segment, index);
    const auto address = [&](int vector) OUTRIDER_INLINE_LAMBDA { return values + vector * kLanes * Format::kGroup; };
    _Pragma("GCC unroll 1") for (int slot = 0; slot < kTileSlots; slot += Format::kGroup) {
      OUTRIDER_UNROLL
      for (int vector = 0; Prefetch && vector < Vectors; ++vector)
        prefetch_ahead<Format>(address(vector), distance, vector);
      add_step<Format>(tile, input + slot, kScoreStride, address);
      values += depth * Format::kGroup;
    }
  } while (++index < range.end);
  const std::ptrdiff_t stride = segment.depth;
  float* outputs = segment.result.outputs + first * stride + feature;
  tile.for_each([=](auto& sum, int row, int vector) OUTRIDER_INLINE_LAMBDA {
    const auto output = __builtin_convertvector(sum, Floats);
    store(outputs + row * stride + vector * kLanes, kSumsIntegers<Format> ? output * units[row] : output);
  });
}

template <typename Format, int Height, bool Prefetch>
OUTRIDER_INLINE void attend_rows(const AttentionSegment& segment, int first, TileRange range) {
  alignas(kCacheLine) float scores[Height * kScoreStride];
  alignas(kCacheLine) typename Format::Input weights[Height * kScoreStride];
  score_keys<Format, Height, Prefetch>(segment, first, range, scores);
  float units[Height];
  for (int row = 0; row < Height; ++row) {
    units[row] =
        weigh_scores<Format>(segment, first + row, range, scores + row * kScoreStride, weights + row * kScoreStride);
  }
  constexpr int kVectors = kVectorsFor<Height>;
  for (int feature = 0; feature < segment.depth;) {
    const int end = feature + tile_depth(segment);
    for (; feature + kVectors * kLanes <= end; feature += kVectors * kLanes)
      add_values<Format, Height, kVectors, Prefetch>(segment, first, range, feature, weights, units);
    for (; feature < end; feature += kLanes)
      add_values<Format, Height, 1, true>(segment, first, range, feature, weights, units);
  }
}

template <typename Format>
void attend(const AttentionSegment& segment) {
  for (int row = 0; row < segment.rows; ++row) segment.result.totals[row] = 0;
  for_each_row_tile<kTileRows>(segment.rows, [&]<int Height>(int first, int index) {
    // Rows are in order of position.
    const int begin = larger(segment.begins[first] - segment.first_position, 0);
    const int end = smaller(segment.ends[first + Height - 1] - segment.first_position, kSegmentPositions);
    if (begin >= end) return;
    const TileRange range{begin / kTileSlots, (end + kTileSlots - 1) / kTileSlots};
    // Only full tiles are many enough for repeated prefetches to matter.
    if (Height == kTileRows && index > 0) {
      attend_rows<Format, kTileRows, false>(segment, first, range);
    } else {
      attend_rows<Format, Height, true>(segment, first, range);
    }
  });
}

template <typename Format>
constexpr FormatKernels cache_kernels() {
  return {.group = Format::kGroup,
          .stored_size = sizeof(typename Format::Stored),
          .input_size = sizeof(typename Format::Input),
          .scaled_to = Format::kScaledTo,
          .to_stored = to_stored<Format>,
          .to_query = to_query<Format>,
          .attend = attend<Format>,
          .from_stored = from_stored<Format>};
}

// `sum` starts as zeros.
inline void merge(const PartialAttention& later, int rows, int depth, const PartialAttention& sum) {
  for (std::ptrdiff_t row = 0; row < rows; ++row) {
    if (later.totals[row] == 0) continue;
    const float earlier_maximum = sum.totals[row] == 0 ? later.maxima[row] : sum.maxima[row];
    const float maximum = larger(earlier_maximum, later.maxima[row]);
    const Floats factors = exponential(Floats{earlier_maximum - maximum, later.maxima[row] - maximum});
    sum.maxima[row] = maximum;
    sum.totals[row] = sum.totals[row] * factors[0] + later.totals[row] * factors[1];
    for (std::ptrdiff_t i = row * depth; i < (row + 1) * depth; i += kLanes) {
      store(sum.outputs + i,
            multiply_add(load(sum.outputs + i), splat(factors[0]), load(later.outputs + i) * factors[1]));
    }
  }
}

}  // namespace outrider::cpu::OUTRIDER_ISA
