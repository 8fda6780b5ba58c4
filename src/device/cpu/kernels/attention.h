#pragma once

#include "device/cpu/kernels/attention_weights.h"

// Flash attention over one segment. A position's lane, and its partner in a pair, follow from its number alone. The
// positions that a row does not see get a weight of exactly zero, and the cache holds only finite values, so a row's
// sums are the same whichever other rows share its tile.
namespace outrider::cpu::OUTRIDER_ISA {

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

// Asks for the upcoming tiles in order of address, which memory serves half as fast again as the order that they are
// multiplied in. Every row tile takes its share, a little at each step.
class TilePrefetcher {
 public:
  OUTRIDER_INLINE TilePrefetcher(const AttentionSegment& segment, TileRange range, int row_tiles)
      : segment_(&segment),
        range_(range),
        tiles_((range.end - range.begin) * (segment.second_half != 0 ? 2 : 1)),
        pace_((kCacheLine + row_tiles - 1) / row_tiles) {
    begin_tile();
  }

  // For a step that reads so many bytes. With `ManyTiles`, its share is at most a line.
  template <int Bytes, bool ManyTiles>
  OUTRIDER_INLINE void advance() {
    constexpr int kPiece = smaller(Bytes, (ManyTiles ? kFewTiles : 1) * kCacheLine);
    OUTRIDER_UNROLL
    for (int done = 0; done < Bytes; done += kPiece) {
      __builtin_prefetch(next_, 0, 2);
      next_ += (pace_ * kPiece + kCacheLine - 1) / kCacheLine;
    }
    if (next_ >= end_) [[unlikely]]
      begin_tile();
  }

  // No step stands for the scales of an 8-bit cache.
  OUTRIDER_INLINE void finish() {
    for (pace_ = kCacheLine; begun_ <= tiles_;) advance<kCacheLine, false>();
  }

  static constexpr int kFewTiles = 4;

 private:
  // After the last, that one comes again.
  OUTRIDER_INLINE void begin_tile() {
    const int index = range_.begin + smaller(begun_++, tiles_ - 1);
    next_ = index < range_.end ? segment_->upcoming[index]
                               : segment_->upcoming[index - (range_.end - range_.begin)] + segment_->second_half;
    end_ = next_ + segment_->tile_bytes;
  }

  const AttentionSegment* segment_;
  TileRange range_;
  int tiles_;
  int begun_ = 0;
  std::size_t pace_;
  const std::byte* next_ = nullptr;
  const std::byte* end_ = nullptr;
};

// One or two rows need more vectors to keep enough sums in flight.
template <int Height>
inline constexpr int kVectorsFor = Height <= 2 ? 4 : kTileVectors;

template <typename Format>
inline constexpr int kVectorBytes = kLanes * Format::kGroup * sizeof(typename Format::Stored);

template <typename Format, int Height, bool ManyTiles>
__attribute__((noinline)) void score_keys(const AttentionSegment& segment, int first, TileRange range, float* scores,
                                          TilePrefetcher& shared_prefetcher) {
  TilePrefetcher prefetcher = shared_prefetcher;
  using Stored = typename Format::Stored;
  constexpr int kVectors = kVectorsFor<Height>;
  constexpr int kPerTile = kTileSlots / kLanes;
  constexpr int kTiles = (kVectors + kPerTile - 1) / kPerTile;
  const int depth = segment.depth;
  const float* scales = segment.scales + first;
  const auto* queries = reinterpret_cast<const typename Format::Input*>(segment.queries) + first * depth;
  for (int position = range.begin * kTileSlots; position < range.end * kTileSlots; position += kVectors * kLanes) {
    const Stored* keys[kTiles];
    OUTRIDER_UNROLL
    for (int i = 0; i < kTiles; ++i) {
      const int index = smaller(position / kTileSlots + i, range.end - 1);
      keys[i] = keys_of<Format>(segment, index) + position % kTileSlots * Format::kGroup;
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
        prefetcher.advance<kVectors * kVectorBytes<Format>, ManyTiles>();
        add_step<Format>(tile, queries + feature, depth, address);
        offset += kTileSlots * Format::kGroup;
        feature += Format::kGroup;
      } while (feature < end);
      offset = static_cast<std::ptrdiff_t>(segment.second_half / sizeof(Stored));
    } while (feature < depth);
    Floats key_scales[kVectors];
    OUTRIDER_UNROLL
    for (int vector = 0; vector < kVectors; ++vector) {
      const std::byte* scales =
          segment.tiles[smaller(position / kTileSlots + vector / kPerTile, range.end - 1)] + offset_of_scales(segment);
      const int slot = position % kTileSlots + vector % kPerTile * kLanes;
      key_scales[vector] = Format::kScaledTo != 0 ? load(scales + slot * sizeof(float)) : splat(1);
    }
    tile.for_each([&](auto& sum, int row, int vector) OUTRIDER_INLINE_LAMBDA {
      store(scores + row * kScoreStride + position + vector * kLanes,
            __builtin_convertvector(sum, Floats) * scales[row] * key_scales[vector]);
    });
  }
  shared_prefetcher = prefetcher;
}

template <typename Format, int Height, int Vectors, bool ManyTiles>
__attribute__((noinline)) void add_values(const AttentionSegment& segment, int first, TileRange range, int feature,
                                          const typename Format::Input* weights, const float* units,
                                          TilePrefetcher& shared_prefetcher) {
  TilePrefetcher prefetcher = shared_prefetcher;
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
    const auto address = [&](int vector) OUTRIDER_INLINE_LAMBDA { return values + vector * kLanes * Format::kGroup; };
    _Pragma("GCC unroll 1") for (int slot = 0; slot < kTileSlots; slot += Format::kGroup) {
      prefetcher.advance<Vectors * kVectorBytes<Format>, ManyTiles>();
      add_step<Format>(tile, input + slot, kScoreStride, address);
      values += depth * Format::kGroup;
    }
  } while (++index < range.end);
  shared_prefetcher = prefetcher;
  const std::ptrdiff_t stride = segment.depth;
  float* outputs = segment.result.outputs + first * stride + feature;
  tile.for_each([=](auto& sum, int row, int vector) OUTRIDER_INLINE_LAMBDA {
    const auto output = __builtin_convertvector(sum, Floats);
    store(outputs + row * stride + vector * kLanes, kSumsIntegers<Format> ? output * units[row] : output);
  });
}

template <typename Format, int Height, bool ManyTiles>
OUTRIDER_INLINE void attend_rows(const AttentionSegment& segment, int first, TileRange range,
                                 TilePrefetcher& prefetcher) {
  alignas(kCacheLine) float scores[Height * kScoreStride];
  alignas(kCacheLine) typename Format::Input weights[Height * kScoreStride];
  score_keys<Format, Height, ManyTiles>(segment, first, range, scores, prefetcher);
  float units[Height];
  SegmentSoftmax<Format>(segment, first, Height, range).weigh(scores, weights, units);
  constexpr int kVectors = kVectorsFor<Height>;
  for (int feature = 0; feature < segment.depth;) {
    const int end = feature + tile_depth(segment);
    for (; feature + kVectors * kLanes <= end; feature += kVectors * kLanes)
      add_values<Format, Height, kVectors, ManyTiles>(segment, first, range, feature, weights, units, prefetcher);
    for (; kVectors > 2 && feature + 2 * kLanes <= end; feature += 2 * kLanes)
      add_values<Format, Height, 2, ManyTiles>(segment, first, range, feature, weights, units, prefetcher);
    for (; feature < end; feature += kLanes)
      add_values<Format, Height, 1, false>(segment, first, range, feature, weights, units, prefetcher);
  }
}

// It is empty if they see nothing here. Rows are in order of position.
OUTRIDER_INLINE TileRange tiles_seen(const AttentionSegment& segment, int first, int rows) {
  const int begin = larger(segment.begins[first] - segment.first_position, 0);
  const int end = smaller(segment.ends[first + rows - 1] - segment.first_position, kSegmentPositions);
  return begin < end ? TileRange{begin / kTileSlots, (end + kTileSlots - 1) / kTileSlots} : TileRange{};
}

template <typename Format>
void attend(const AttentionSegment& segment) {
  for (int row = 0; row < segment.rows; ++row) segment.result.totals[row] = 0;
  const TileRange all = tiles_seen(segment, 0, segment.rows);
  if (all.end == 0) return;
  const int row_tiles = (segment.rows + kTileRows - 1) / kTileRows;
  TilePrefetcher prefetcher(segment, all, row_tiles);
  for_each_row_tile<kTileRows>(segment.rows, [&]<int Height>(int first, int /*index*/) {
    const TileRange range = tiles_seen(segment, first, Height);
    if (range.end == 0) return;
    if (Height == kTileRows && row_tiles >= TilePrefetcher::kFewTiles) {
      attend_rows<Format, kTileRows, true>(segment, first, range, prefetcher);
    } else {
      attend_rows<Format, Height, false>(segment, first, range, prefetcher);
    }
  });
  prefetcher.finish();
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
