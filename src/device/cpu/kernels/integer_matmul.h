#pragma once

#include "device/cpu/kernels/formats.h"
#include "device/cpu/kernels/grids.h"
#include "device/cpu/kernels/levels.h"
#include "device/cpu/kernels/panel_walk.h"
#include "device/cpu/kernels/row_pairs.h"

// A group is summed exactly in integers, and then scaled and added to the float sums, group after group.
namespace outrider::cpu::OUTRIDER_ISA {

// AVX-512 keeps a tile's float sums in registers beside its integers. A tall tile then takes half a panel at a time.
inline constexpr bool kHoldsFloatSums = kLanes == 16;

template <int Height, int Vectors>
class RunningSums {
 public:
  OUTRIDER_INLINE RunningSums(float* stored, bool resume) : stored_(stored) {
    if constexpr (kHoldsFloatSums) {
      held_.for_each([&](Floats& sum, int row, int vector)
                         OUTRIDER_INLINE_LAMBDA { sum = resume ? load(place_of(row, vector)) : Floats{}; });
    } else if (!resume) {
      for (int i = 0; i < Height * kPanelWidth; i += kLanes) store(stored + i, opaque(Floats{}));
    }
  }

  OUTRIDER_INLINE ~RunningSums() {
    if constexpr (kHoldsFloatSums)
      held_.for_each([&](Floats sum, int row, int vector)
                         OUTRIDER_INLINE_LAMBDA { store(place_of(row, vector), sum); });
  }

  OUTRIDER_INLINE void add_product(int row, int vector, Floats a, Floats b) {
    if constexpr (kHoldsFloatSums) {
      held_.sums[row][vector] = Widening::add_product(held_.sums[row][vector], a, b);
    } else {
      store(place_of(row, vector), multiply_add(a, b, load(place_of(row, vector))));
    }
  }

 private:
  OUTRIDER_INLINE float* place_of(int row, int vector) const { return stored_ + row * kPanelWidth + vector * kLanes; }

  float* stored_;
  Tile<Floats, Height, Vectors> held_;
};

// `Wide` is for groups of four-bit codes that are too long to sum in 16 bits.
template <typename Code, typename Grids, bool Wide = false>
struct IntegerKernel {
  using Unit = typename Code::Unit;
  using Arithmetic = std::conditional_t<Wide, Dot<Code::kWidth>, typename Code::Arithmetic>;
  static constexpr bool kMayHaveOffsets = Code::kLevelBits == 0 && Code::kBits > 2;
  static constexpr int kRows = kIntegerTileRows;
  static constexpr int kUnitInputBytes = Unit::kDepth * sizeof(typename Arithmetic::Input);

  template <int Height, bool Streaming>
  __attribute__((noinline)) static void pass(const BlockPass& pass) {
    constexpr int kVectors = kHoldsFloatSums && 2 * Height > kRows ? kTileVectors / 2 : kTileVectors;
    Prefetcher<Streaming> prefetcher(pass);
    for (int left = 0; left < kTileVectors; left += kVectors) pass_columns<Height, kVectors>(pass, left, prefetcher);
  }

 private:
  template <int Height, int Vectors, typename Prefetch>
  static OUTRIDER_INLINE void pass_columns(const BlockPass& pass, int left, Prefetch& prefetcher) {
    const Code own_code(pass.blocks.levels);
    const Code& code = own_code.in_memory();
    const std::byte* input = pass.input;
    const std::byte* weights = pass.weights + left * sizeof(Words);
    const std::ptrdiff_t stride = pass.input_stride;
    const bool has_offsets = kMayHaveOffsets && pass.blocks.has_offsets;
    const int units = pass.blocks.group / Unit::kDepth;
    RunningSums<Height, Vectors> sums(pass.sums + left * kLanes, pass.resume);
    for (int blocks = pass.steps; blocks > 0; --blocks) {
      const std::byte* const block = weights - left * sizeof(Words);
      prefetcher.template advance<Grids::kScaleBytes * Vectors / kTileVectors>();
      if (has_offsets) prefetcher.template advance<Grids::kOffsetBytes * Vectors / kTileVectors>();
      weights += Grids::kScaleBytes + (has_offsets ? Grids::kOffsetBytes : 0);
      for (int group = 0; group < Grids::kGroups; ++group) {
        const std::byte* const group_input = input;
        input += sizeof(InputGroup);
        Tile<Ints, Height, Vectors> tile;
        tile.for_each([&](Ints& sum, int row, int) OUTRIDER_INLINE_LAMBDA {
          sum = opaque(Ints{} + start_of(header(group_input, stride, row)));
        });
        sum_group(tile, code, units, input, stride, weights, prefetcher);
        if (has_offsets) {
          scale_group<kMayHaveOffsets>(tile, group_input, stride, pass.panel, block, group, left, sums);
        } else {
          scale_group<false>(tile, group_input, stride, pass.panel, block, group, left, sums);
        }
      }
    }
  }

  static OUTRIDER_INLINE const InputGroup& header(const std::byte* input, std::ptrdiff_t stride, int row) {
    return *reinterpret_cast<const InputGroup*>(input + row * stride);
  }

  static OUTRIDER_INLINE int start_of(const InputGroup& group) {
    return Wide ? -Unit::kBias * static_cast<int>(group.code_sum) : group.start;
  }

  // Moves `input` and `weights` past the group's codes.
  template <int Height, int Vectors, typename Prefetch>
  static OUTRIDER_INLINE void sum_group(Tile<Ints, Height, Vectors>& tile, const Code& code, int units,
                                        const std::byte*& input, std::ptrdiff_t stride, const std::byte*& weights,
                                        Prefetch& prefetcher) {
#if defined(__ARM_FEATURE_MATMUL_INT8)
    if constexpr (Height > 1 && Arithmetic::kParts == 1)
      return sum_group_in_pairs(tile, code, units, input, stride, weights, prefetcher);
#endif
    do {
      prefetcher.template advance<Unit::kBytes * Vectors / kTileVectors>();
      InputRows<Height> rows(input, stride);
      OUTRIDER_UNROLL
      for (int index = 0; index < Unit::kSteps * Arithmetic::kParts; ++index) {
        const int part = index % Arithmetic::kParts;
        // Levels are looked up once for both parts.
        if (part == 0 || Code::kLevelBits == 0) forget_memory();
        tile.template add_products<Arithmetic>(
            [&](int vector)
                OUTRIDER_INLINE_LAMBDA { return code.operand(weights, index / Arithmetic::kParts, part, vector); },
            [&](int row) OUTRIDER_INLINE_LAMBDA { return rows.word(row, index); });
      }
      input += kUnitInputBytes;
      weights += Unit::kBytes;
    } while (--units > 0);
  }

#if defined(__ARM_FEATURE_MATMUL_INT8)
  template <int Height, typename Prefetch>
  static OUTRIDER_INLINE void sum_group_in_pairs(Tile<Ints, Height, kTileVectors>& tile, const Code& code, int units,
                                                 const std::byte*& input, std::ptrdiff_t stride,
                                                 const std::byte*& weights, Prefetch& prefetcher) {
    RowPairs<Ints, Height, kTileVectors> pairs(tile);
    do {
      prefetcher.template advance<Unit::kBytes>();
      OUTRIDER_UNROLL
      for (int first = 0; first < Unit::kSteps; first += 2) {
        pairs.add_two_steps(input + first * kStepDepth, stride, [&](int step, int vector) OUTRIDER_INLINE_LAMBDA {
          return code.operand(weights, first + step, 0, vector);
        });
      }
      input += kUnitInputBytes;
      weights += Unit::kBytes;
    } while (--units > 0);
    pairs.copy_to(tile);
  }
#endif

  template <bool HasOffsets, int Height, int Vectors>
  static OUTRIDER_INLINE void scale_group(Tile<Ints, Height, Vectors>& tile, const std::byte* input,
                                          std::ptrdiff_t stride, const std::byte* panel, const std::byte* block,
                                          int group, int left, RunningSums<Height, Vectors>& sums) {
    OUTRIDER_UNROLL
    for (int vector = 0; vector < Vectors; ++vector) {
      Floats scales = Grids::scales(block, group, left + vector);
      if constexpr (kHasRowScales<Grids>) scales *= Grids::row_scales(panel, left + vector);
      Floats offsets{};
      if constexpr (HasOffsets) offsets = Grids::offsets(block, group, left + vector);
      forget_memory();
      OUTRIDER_UNROLL
      for (int row = 0; row < Height; ++row) {
        Floats value = __builtin_convertvector(Arithmetic::total(tile.sums[row][vector]), Floats) * scales;
        if constexpr (HasOffsets) value = multiply_add(offsets, splat(header(input, stride, row).code_sum), value);
        sums.add_product(row, vector, value, splat(header(input, stride, row).scale));
      }
    }
  }
};

template <typename Code, typename Grids>
void multiply_blocks(const PanelProduct& product) {
  using Arithmetic = typename Code::Arithmetic;
  const int group = product.blocks.group;
  const auto input_bytes = static_cast<int>(sizeof(InputGroup) + group * sizeof(typename Arithmetic::Input));
  const StepSize step{Grids::kGroups * group, block_bytes(product.blocks), Grids::kGroups * input_bytes,
                      row_scale_bytes(product.blocks)};
  if constexpr (Grids::kGroups == 1 && Code::kWidth == 4 && Arithmetic::kSumsHalves) {
    if (group > Arithmetic::kLongestGroup) return walk_panels<IntegerKernel<Code, Grids, true>>(product, step);
  }
  walk_panels<IntegerKernel<Code, Grids>>(product, step);
}

template <typename Code>
void multiply_codes(const PanelProduct& product) {
  with_grids<Code>(product.blocks, [&]<typename Grids>() { multiply_blocks<Code, Grids>(product); });
}

template <typename Arithmetic>
double run_codes_at_peak(int rounds) {
  return spin_tile<Arithmetic, Ints, Words, kTileRows>(rounds) * 2 * kLanes * kStepDepth / Arithmetic::kParts;
}

}  // namespace outrider::cpu::OUTRIDER_ISA
