#pragma once

#include "device/cpu/kernels/amx/tiles.h"
#include "device/cpu/kernels/grids.h"
#include "device/cpu/kernels/kernels.h"
#include "device/cpu/kernels/levels.h"

// Tiles sum a group exactly, and vectors then scale it with the very operations of IntegerKernel. The two therefore
// give the same bits, from the same weights and inputs.
namespace outrider::cpu::OUTRIDER_ISA {

// So much of a panel is unpacked at a time, which stays in the L1 cache while all rows pass over it.
inline constexpr int kStripDepth = BlockFormat::kNestedDepth;
inline constexpr int kShortestGroup = 16;

struct GroupScales {
  Floats scales[kTileVectors];
  Floats offsets[kTileVectors];
};

// Some groups of a panel, with a byte for each weight.
struct Strip {
  const std::byte* codes;
  std::ptrdiff_t group_bytes;
};

// Codes of eight bits are multiplied where they lie, with their bias. Others become signed bytes in `unpacked`.
template <typename Code, typename Grids>
Strip unpack_strip(const BlockFormat& format, const std::byte* panel, const std::byte* block, int groups,
                   std::byte* unpacked, GroupScales* scales) {
  using Unit = typename Code::Unit;
  using ByteLanes = std::uint8_t __attribute__((vector_size(sizeof(Words))));
  static_assert(Code::kBits < 8 || Grids::kGroups == 1);
  const Code code(format.levels);
  const ByteLanes bias = format.is_centered() ? ByteLanes{} + std::uint8_t{Code::Arithmetic::kBias} : ByteLanes{};
  const Strip strip = Code::kBits == 8 ? Strip{block + header_bytes(format), block_bytes(format)}
                                       : Strip{unpacked, std::ptrdiff_t{format.group} * kPanelWidth};
  for (; groups > 0; groups -= Grids::kGroups) {
    for (int group = 0; group < Grids::kGroups; ++group, ++scales) {
      OUTRIDER_UNROLL
      for (int vector = 0; vector < kTileVectors; ++vector) {
        scales->scales[vector] = Grids::scales(block, group, vector);
        if constexpr (kHasRowScales<Grids>) scales->scales[vector] *= Grids::row_scales(panel, vector);
        if constexpr (Grids::kOffsetBytes > 0) {
          if (format.has_offsets) scales->offsets[vector] = Grids::offsets(block, group, vector);
        }
      }
    }
    const std::byte* unit = block + header_bytes(format);
    for (block += block_bytes(format); Code::kBits < 8 && unit < block; unit += Unit::kBytes) {
      OUTRIDER_UNROLL
      for (int step = 0; step < Unit::kSteps; ++step) {
        OUTRIDER_UNROLL
        for (int vector = 0; vector < kTileVectors; ++vector, unpacked += sizeof(Words))
          store(unpacked, bits_as<ByteLanes>(code.operand(unit, step, 0, vector)) - bias);
      }
    }
  }
  return strip;
}

// One group of inputs, in as many rows as a tile has.
struct RowGroup {
  const std::byte* input;
  const GroupScales* scales;
  float* sums;
  int first_row;  // Those before it also belong to the tile above.
};

// While one group is multiplied, the one before leaves the tiles and the one before that is scaled, so that neither
// unit waits for the other. Scaling takes the longest. The four tiles of sums therefore lie side by side, where they
// share each row's scale, and not in a square, which would save loads.
template <bool Biased, bool HasOffsets>
class GroupPipeline {
 public:
  using Totals = Ints[kAmxRows][kTileVectors];

  OUTRIDER_INLINE GroupPipeline(int height, int group, std::ptrdiff_t stride, Totals (&totals)[2])
      : height_(height),
        group_(group),
        step_(longest_step(group)),
        rows_per_product_((height - 1) / (steps() * kSumTiles) + 1),
        stride_(stride),
        arriving_(totals[0]),
        arrived_(totals[1]),
        in_tiles_{.scales = &kNoScales, .first_row = height},
        stored_(in_tiles_) {
    configure_tiles(height, step_);
  }

  OUTRIDER_INLINE int steps() const { return group_ / step_; }

  // Calls prefetch(offset in the group's inputs) at each step.
  template <typename Prefetch>
  OUTRIDER_INLINE void push(const RowGroup& next, const std::byte* codes, const Prefetch& prefetch) {
    const GroupScales scales = held(stored_);
    for (int done = 0; done < group_; done += step_, codes += std::ptrdiff_t{step_} * kPanelWidth) {
      tileloadd<kInputTile>(next.input + sizeof(InputGroup) + done, stride_);
      for_each_constant<kSumTiles>([&]<int Sums>() OUTRIDER_INLINE_LAMBDA {
        constexpr int kWeights = kWeightTile + Sums % 2;
        if (done == 0) {
          store_totals<Sums>();
          tilezero<Sums>();
        }
        tileloadd<kWeights>(codes + Sums * sizeof(Words), kWeightStride);
        if constexpr (Biased) {
          tdpbsud<Sums, kInputTile, kWeights>();
        } else {
          tdpbssd<Sums, kInputTile, kWeights>();
        }
        scale_rows(scales, rows_per_product_);
      });
      prefetch(done);
    }
    advance(next);
  }

  OUTRIDER_INLINE void drain() {
    for_each_constant<kSumTiles>([&]<int Sums>() OUTRIDER_INLINE_LAMBDA { store_totals<Sums>(); });
    scale_rows(held(stored_), height_);
    advance({});
    scale_rows(held(stored_), height_);
  }

 private:
  static constexpr GroupScales kNoScales{};

  static OUTRIDER_INLINE int longest_step(int group) {
    int step = kAmxRowBytes;
    while (group % step != 0) step -= kShortestGroup;
    return step;
  }

  static OUTRIDER_INLINE GroupScales held(const RowGroup& group) {
    GroupScales copy{};
    OUTRIDER_UNROLL
    for (int vector = 0; vector < kTileVectors; ++vector) {
      copy.scales[vector] = group.scales->scales[vector];
      if constexpr (HasOffsets) copy.offsets[vector] = group.scales->offsets[vector];
    }
    return copy;
  }

  template <int Sums>
  OUTRIDER_INLINE void store_totals() {
    tilestored<Sums>(&arriving_[0][Sums], sizeof arriving_[0]);
  }

  // Up to `count` more of the stored group's.
  OUTRIDER_INLINE void scale_rows(const GroupScales& grid, int count) {
    for (const int end = smaller(stored_.first_row + count, height_); stored_.first_row < end; ++stored_.first_row) {
      const std::ptrdiff_t row = stored_.first_row;
      const auto& header = *reinterpret_cast<const InputGroup*>(stored_.input + row * stride_);
      const Ints start = Ints{} + (Biased ? header.start : 0);
      const Floats code_sum = splat(header.code_sum);
      const Floats scale = splat(header.scale);
      OUTRIDER_UNROLL
      for (int vector = 0; vector < kTileVectors; ++vector) {
        Floats value = __builtin_convertvector(arrived_[row][vector] + start, Floats) * grid.scales[vector];
        if constexpr (HasOffsets) value = multiply_add(grid.offsets[vector], code_sum, value);
        float* sum = stored_.sums + row * kPanelWidth + vector * kLanes;
        store(sum, multiply_add(value, scale, load(sum)));
      }
    }
  }

  OUTRIDER_INLINE void advance(const RowGroup& next) {
    stored_ = in_tiles_;
    in_tiles_ = next;
    auto* const spent = arrived_;
    arrived_ = arriving_;
    arriving_ = spent;
  }

  const int height_;
  const int group_;
  const int step_;
  const int rows_per_product_;
  const std::ptrdiff_t stride_;
  Ints (*arriving_)[kTileVectors];
  Ints (*arrived_)[kTileVectors];
  RowGroup in_tiles_;
  RowGroup stored_;
};

using UnpackStrip = Strip (*)(const BlockFormat&, const std::byte*, const std::byte*, int, std::byte*, GroupScales*);

// All tiles of rows are of one height, so that one configuration serves. The last may overlap the one above.
template <bool Biased, bool HasOffsets>
void multiply_strips(const PanelProduct& product, UnpackStrip unpack) {
  using Pipeline = GroupPipeline<Biased, HasOffsets>;
  // The two groups that are still in the pipeline may each be of another strip.
  constexpr int kLiveStrips = 3;
  alignas(kCacheLine) std::byte unpacked[kStripDepth * kPanelWidth];
  alignas(kCacheLine) GroupScales all_scales[kLiveStrips][kStripDepth / kShortestGroup];
  alignas(kCacheLine) typename Pipeline::Totals totals[2];

  const BlockFormat& format = product.blocks;
  const int rows = product.rows;
  const int tiles = (rows + kAmxRows - 1) / kAmxRows;
  const int height = (rows + tiles - 1) / tiles;
  const std::ptrdiff_t stride = product.input_stride;
  const std::ptrdiff_t input_bytes = format.group + std::ptrdiff_t{sizeof(InputGroup)};
  const int panel_groups = product.depth / format.group;
  const int strip_groups = kStripDepth / format.group;
  const auto bytes_of = [&](int groups) { return groups * format.group / format.block_depth() * block_bytes(format); };
  Pipeline pipeline(height, format.group, stride, totals);
  const int lines_per_step = (bytes_of(strip_groups) / kCacheLine - 1) / (tiles * strip_groups * pipeline.steps()) + 1;

  const std::byte* weights = product.weights;
  float* sums = product.sums;
  for (int strips = 0, left = product.panels; left > 0; --left, sums += std::ptrdiff_t{rows} * kPanelWidth) {
    for (int i = 0; !product.add_to_sums && i < rows * kPanelWidth; i += kLanes) store(sums + i, opaque(Floats{}));
    const std::byte* const panel = weights;
    weights += row_scale_bytes(format);
    for (int first = 0; first < panel_groups; first += strip_groups, ++strips) {
      const int groups = smaller(strip_groups, panel_groups - first);
      GroupScales* const scales = all_scales[strips % kLiveStrips];
      const Strip strip = unpack(format, panel, weights, groups, unpacked, scales);
      const std::byte* ahead = weights + bytes_of(strip_groups);
      weights += bytes_of(groups);
      for (int row = 0; row < rows; row += height) {
        const std::ptrdiff_t top = smaller(row, rows - height);
        // No hardware prefetcher follows a few lines in each of many rows.
        const std::ptrdiff_t to_next_tile =
            row + height < rows ? height * stride : strip_groups * input_bytes - top * stride;
        const std::byte* input = product.input + top * stride + first * input_bytes;
        for (int group = 0; group < groups; ++group, input += input_bytes) {
          pipeline.push({input, scales + group, sums + top * kPanelWidth, row - static_cast<int>(top)},
                        strip.codes + group * strip.group_bytes, [&](int offset) OUTRIDER_INLINE_LAMBDA {
                          ahead = prefetch_lines(ahead, lines_per_step);
                          if (tiles > 1) prefetch_lines(input + to_next_tile + offset, height, stride);
                        });
        }
      }
    }
  }
  pipeline.drain();
}

template <typename Code>
void multiply_codes_in_tiles(const PanelProduct& product) {
  constexpr bool kBiased = Code::kBits == 8;
  const auto multiply = product.blocks.has_offsets ? multiply_strips<kBiased, true> : multiply_strips<kBiased, false>;
  with_grids<Code>(product.blocks, [&]<typename Grids>() { multiply(product, unpack_strip<Code, Grids>); });
}

}  // namespace outrider::cpu::OUTRIDER_ISA
