#pragma once

#include "device/cpu/kernels/grids.h"
#include "device/cpu/kernels/levels.h"
#include "device/cpu/kernels/panel_walk.h"

// A group is summed exactly in integers, and then scaled and added to the float sums, group after group.
namespace outrider::cpu::OUTRIDER_ISA {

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
    const Code own_code(pass.blocks.levels);
    const Code& code = own_code.in_memory();
    const std::byte* input = pass.input;
    const std::byte* weights = pass.weights;
    const std::ptrdiff_t stride = pass.input_stride;
    const bool has_offsets = kMayHaveOffsets && pass.blocks.has_offsets;
    const int units = pass.blocks.group / Unit::kDepth;
    float* const sums = pass.sums;
    if (!pass.resume) {
      for (int i = 0; i < Height * kPanelWidth; i += kLanes) store(sums + i, opaque(Floats{}));
    }
    Prefetcher<Streaming> prefetcher(pass);
    for (int blocks = pass.steps; blocks > 0; --blocks) {
      const std::byte* const block = weights;
      prefetcher.template advance<Grids::kScaleBytes>();
      if (has_offsets) prefetcher.template advance<Grids::kOffsetBytes>();
      weights += Grids::kScaleBytes + (has_offsets ? Grids::kOffsetBytes : 0);
      for (int group = 0; group < Grids::kGroups; ++group) {
        const std::byte* const group_input = input;
        input += sizeof(InputGroup);
        Tile<Ints, Height, kTileVectors> tile;
        tile.for_each([&](Ints& sum, int row, int) OUTRIDER_INLINE_LAMBDA {
          sum = opaque(Ints{} + start_of(header(group_input, stride, row)));
        });
        sum_group(tile, code, units, input, stride, weights, prefetcher);
        if (has_offsets) {
          scale_group<kMayHaveOffsets>(tile, group_input, stride, pass.panel, block, group, sums);
        } else {
          scale_group<false>(tile, group_input, stride, pass.panel, block, group, sums);
        }
      }
    }
  }

 private:
  static OUTRIDER_INLINE const InputGroup& header(const std::byte* input, std::ptrdiff_t stride, int row) {
    return *reinterpret_cast<const InputGroup*>(input + row * stride);
  }

  static OUTRIDER_INLINE int start_of(const InputGroup& group) {
    return Wide ? -Unit::kBias * static_cast<int>(group.code_sum) : group.start;
  }

  // Moves `input` and `weights` past the group's codes.
  template <int Height, typename Prefetch>
  static OUTRIDER_INLINE void sum_group(Tile<Ints, Height, kTileVectors>& tile, const Code& code, int units,
                                        const std::byte*& input, std::ptrdiff_t stride, const std::byte*& weights,
                                        Prefetch& prefetcher) {
#if defined(__ARM_FEATURE_MATMUL_INT8)
    if constexpr (Height > 1 && Arithmetic::kParts == 1)
      return sum_group_in_pairs(tile, code, units, input, stride, weights, prefetcher);
#endif
    do {
      prefetcher.template advance<Unit::kBytes>();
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
  // The matrix instruction takes two rows by two outputs over two steps. An odd last row is paired with itself.
  template <int Height, typename Prefetch>
  static OUTRIDER_INLINE void sum_group_in_pairs(Tile<Ints, Height, kTileVectors>& tile, const Code& code, int units,
                                                 const std::byte*& input, std::ptrdiff_t stride,
                                                 const std::byte*& weights, Prefetch& prefetcher) {
    constexpr int kPairs = (Height + 1) / 2;
    Tile<Ints, kPairs, 2 * kTileVectors> squares;
    squares.clear();
    do {
      prefetcher.template advance<Unit::kBytes>();
      OUTRIDER_UNROLL
      for (int step = 0; step < Unit::kSteps; step += 2) {
        int8x16_t rows[kPairs];
        OUTRIDER_UNROLL
        for (int pair = 0; pair < kPairs; ++pair) {
          const std::byte* first = input + 2 * pair * stride + step * kStepDepth;
          rows[pair] =
              vcombine_s8(load<int8x8_t>(first), load<int8x8_t>(2 * pair + 1 < Height ? first + stride : first));
        }
        OUTRIDER_UNROLL
        for (int vector = 0; vector < kTileVectors; ++vector) {
          const Words now = code.operand(weights, step, 0, vector);
          const Words next = code.operand(weights, step + 1, 0, vector);
          OUTRIDER_UNROLL
          for (int pair = 0; pair < kPairs; ++pair) {
            Ints* sums = &squares.sums[pair][2 * vector];
            sums[0] = vmmlaq_s32(sums[0], rows[pair], bits_as<int8x16_t>(vzip1q_u32(now, next)));
            sums[1] = vmmlaq_s32(sums[1], rows[pair], bits_as<int8x16_t>(vzip2q_u32(now, next)));
          }
        }
      }
      input += kUnitInputBytes;
      weights += Unit::kBytes;
    } while (--units > 0);
    tile.for_each([&](Ints& sum, int row, int vector) OUTRIDER_INLINE_LAMBDA {
      const Ints* sums = &squares.sums[row / 2][2 * vector];
      sum += row % 2 == 0 ? __builtin_shufflevector(sums[0], sums[1], 0, 1, 4, 5)
                          : __builtin_shufflevector(sums[0], sums[1], 2, 3, 6, 7);
    });
  }
#endif

  template <bool HasOffsets, int Height>
  static OUTRIDER_INLINE void scale_group(Tile<Ints, Height, kTileVectors>& tile, const std::byte* input,
                                          std::ptrdiff_t stride, const std::byte* panel, const std::byte* block,
                                          int group, float* sums) {
    OUTRIDER_UNROLL
    for (int vector = 0; vector < kTileVectors; ++vector) {
      Floats scales = Grids::scales(block, group, vector);
      if constexpr (kHasRowScales<Grids>) scales *= Grids::row_scales(panel, vector);
      Floats offsets{};
      if constexpr (HasOffsets) offsets = Grids::offsets(block, group, vector);
      forget_memory();
      OUTRIDER_UNROLL
      for (int row = 0; row < Height; ++row) {
        Floats value = __builtin_convertvector(Arithmetic::total(tile.sums[row][vector]), Floats) * scales;
        if constexpr (HasOffsets) value = multiply_add(offsets, splat(header(input, stride, row).code_sum), value);
        float* sum = sums + row * kPanelWidth + vector * kLanes;
        store(sum, multiply_add(value, splat(header(input, stride, row).scale), load(sum)));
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
