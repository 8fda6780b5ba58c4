#pragma once

#include "device/cpu/kernels/grids.h"
#include "device/cpu/kernels/levels.h"
#include "device/cpu/kernels/quantize.h"

// How superblocks of weights and of inputs are stored. Their groups of 16 go in pairs, and whatever a pair has two of
// lies in the halves of a word.
namespace outrider::cpu::OUTRIDER_ISA {

struct InputSuperblock {
  static constexpr int kGroup = 16;

  float scale;
  std::int16_t sums[BlockFormat::kNestedDepth / kGroup];
  std::int8_t codes[BlockFormat::kNestedDepth];
};

// The weights of a panel are float16 scales, any float16 offsets, planes of factors, and then the codes.
template <typename Code>
struct Superblock {
  using Unit = typename Code::Unit;
  static constexpr int kDepth = BlockFormat::kNestedDepth;
  static constexpr int kGroup = InputSuperblock::kGroup;
  static constexpr int kGroupSteps = kGroup / kStepDepth;
  static constexpr int kPairs = kDepth / kGroup / 2;
  static constexpr int kPairSteps = 2 * kGroupSteps;
  static constexpr int kPairBytes = kPairSteps / Unit::kSteps * Unit::kBytes;
  static constexpr bool kHasOffsets = Code::kWidth == 2;
  static constexpr int kFactorsAt = HalfGrids::kScaleBytes * (kHasOffsets ? 2 : 1);
  static constexpr int kHeaderBytes = kFactorsAt + (kHasOffsets ? 4 : 3) * Unit::kPlaneBytes;
  static constexpr int kBytes = kHeaderBytes + kPairs * kPairBytes;
  // Where the halves of a lane have sums of their own, a step takes two inputs from each group of a pair. One
  // instruction then multiplies both sums by their factors and adds them.
  static constexpr bool kInterleaves = Code::Arithmetic::kSumsHalves;

  // With offsets, a plane has the scales' nibbles or the offsets' for four pairs. Without, it has two factors in the
  // top twelve bits, and the last two pairs share what is left.
  static OUTRIDER_INLINE Shorts factors(const std::byte* block, int pair, int vector, bool of_offsets = false) {
    const auto plane = [&](int index) OUTRIDER_INLINE_LAMBDA {
      return load<UnsignedShorts>(block + kFactorsAt + index * Unit::kPlaneBytes + vector * sizeof(Words));
    };
    if constexpr (kHasOffsets) return bits_as<Shorts>(plane(pair / 4 + (of_offsets ? 2 : 0)) >> (pair % 4 * 4) & 15);
    if (pair < 6) return bits_as<Shorts>(plane(pair / 2) << (pair % 2 * 6)) >> 10;
    return bits_as<Shorts>(plane(pair - 6) << 12) >> 10 | bits_as<Shorts>(plane(2) >> (pair % 2 * 2) & 3);
  }

  static std::ptrdiff_t input_bytes(int depth, const BlockFormat& /*format*/) {
    return depth / kDepth * std::ptrdiff_t{sizeof(InputSuperblock)};
  }

  static void to_input(const float* values, int count, const BlockFormat& format, std::byte* input) {
    using Pairs = std::uint16_t __attribute__((vector_size(kGroup)));
    for (auto* block = reinterpret_cast<InputSuperblock*>(input); count > 0; count -= kDepth, ++block) {
      const InputRounding rounding(values, kDepth);
      block->scale = rounding.scale(format);
      for (int group = 0; group < 2 * kPairs; ++group) {
        Ints sums{};
        for (int i = 0; i < kGroup; i += kLanes, values += kLanes) {
          const Ints rounded = rounding.codes(values);
          sums += rounded;
          store(block->codes + group * kGroup + i, narrow_to_bytes(rounded));
        }
        block->sums[group] = static_cast<std::int16_t>(reduce(sums, [](auto a, auto b) { return a + b; }));
      }
      for (std::int8_t* pair = block->codes; kInterleaves && pair < block->codes + kDepth; pair += 2 * kGroup) {
        const auto first = load<Pairs>(pair);
        const auto second = load<Pairs>(pair + kGroup);
        store(pair, __builtin_shufflevector(first, second, 0, 8, 1, 9, 2, 10, 3, 11));
        store(pair + kGroup, __builtin_shufflevector(first, second, 4, 12, 5, 13, 6, 14, 7, 15));
      }
    }
  }

  static void pack(const std::byte* codes, const GroupGrid* grids, int depth, const BlockFormat& /*format*/,
                   std::byte* block) {
    for (int first = 0; first < depth; first += kDepth, block += kBytes) {
      __builtin_memset(block, 0, kBytes);
      for (int lane = 0; lane < kPanelWidth; ++lane) put_grids(grids + (lane * depth + first) / kGroup, block, lane);
      for (int pair = 0; pair < kPairs; ++pair, codes += kPairSteps * Unit::kPlaneBytes) {
        std::byte* units = block + kHeaderBytes + pair * kPairBytes;
        OUTRIDER_UNROLL
        for (int step = 0; step < kPairSteps; ++step) {
          for (int vector = 0; vector < kTileVectors; ++vector) {
            Unit::pack(codes_of_step(codes + vector * sizeof(Words), step), step % Unit::kSteps, vector,
                       units + step / Unit::kSteps * Unit::kBytes);
          }
        }
      }
    }
  }

  static void dequantize(const std::byte* block, int output, int depth, const BlockFormat& format, float* values) {
    const int vector = output / kLanes;
    for (int first = 0; first < depth; first += kDepth, block += kBytes) {
      const LaneGrid shared = HalfGrids::of_lane(block, 0, output, kHasOffsets);
      for (int group = 0; group < 2 * kPairs; ++group) {
        const int half = output % kLanes * 2 + group % 2;
        const int pair = group / 2;
        const float scale = shared.scale * static_cast<float>(factors(block, pair, vector)[half]);
        const float offset = shared.offset * static_cast<float>(factors(block, pair, vector, true)[half]);
        for (int i = 0; i < kGroup; ++i) {
          const int place = kInterleaves ? i / 2 * kStepDepth + group % 2 * 2 + i % 2 : group % 2 * kGroup + i;
          const std::byte* unit = block + kHeaderBytes + group / 2 * kPairBytes + place / Unit::kDepth * Unit::kBytes;
          const std::uint32_t codes = Unit::unpack(unit, place / kStepDepth % Unit::kSteps, vector)[output % kLanes];
          *values++ = Code::value_of(codes >> (place % kStepDepth * 8) & 0xff, format) * scale + offset;
        }
      }
    }
  }

 private:
  // From a pair's codes in the order of their inputs.
  static OUTRIDER_INLINE Words codes_of_step(const std::byte* codes, int step) {
    const auto given = [=](int index) OUTRIDER_INLINE_LAMBDA { return load<Words>(codes + index * Unit::kPlaneBytes); };
    if constexpr (!kInterleaves) return given(step);
    const int shift = step % 2 * 16;
    return (given(step / 2) >> shift & 0xffff) | given(kGroupSteps + step / 2) >> shift << 16;
  }

  // Into a block that began as zeros.
  static void put_grids(const GroupGrid* grids, std::byte* block, int lane) {
    HalfGrids::put(*grids, {.has_offsets = kHasOffsets}, block, 0, lane);
    for (int group = 0; group < 2 * kPairs; ++group) {
      const auto add = [&](int plane, int bits) {
        std::byte* half = block + kFactorsAt + plane * Unit::kPlaneBytes + lane * 4 + group % 2 * 2;
        store(half, static_cast<std::uint16_t>(load<std::uint16_t>(half) | bits));
      };
      const int pair = group / 2;
      const int factor = grids[group].scale_factor & 63;
      if (kHasOffsets) {
        add(pair / 4, factor << (pair % 4 * 4));
        add(pair / 4 + 2, grids[group].offset_factor << (pair % 4 * 4));
      } else if (pair < 6) {
        add(pair / 2, factor << (10 - pair % 2 * 6));
      } else {
        add(pair - 6, factor >> 2);
        add(2, (factor & 3) << (pair % 2 * 2));
      }
    }
  }
};

}  // namespace outrider::cpu::OUTRIDER_ISA
