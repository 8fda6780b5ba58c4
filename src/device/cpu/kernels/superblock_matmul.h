#pragma once

#include "device/cpu/kernels/panel_walk.h"
#include "device/cpu/kernels/superblock.h"

// Codes of two or three bits come in groups too short to be scaled as floats. So the inputs of a whole superblock share
// a scale, and it is summed exactly in integers, each group times its factor.
namespace outrider::cpu::OUTRIDER_ISA {

template <typename Code, typename Block = Superblock<Code>>
struct SuperblockKernel {
  using Unit = typename Code::Unit;
  using Arithmetic = typename Code::Arithmetic;
  static constexpr int kRows = kIntegerTileRows;

  template <int Height, bool Streaming>
  __attribute__((noinline)) static void pass(const BlockPass& pass) {
    const Code own_code(pass.blocks.levels);
    const Code& code = own_code.in_memory();
    const std::ptrdiff_t stride = pass.input_stride;
    if (!pass.resume) {
      for (int i = 0; i < Height * kPanelWidth; i += kLanes) store(pass.sums + i, opaque(Floats{}));
    }
    Prefetcher<Streaming> prefetcher(pass);
    const std::byte* block = pass.weights;
    const std::byte* input = pass.input;
    for (int blocks = pass.steps; blocks > 0; --blocks, block += Block::kBytes, input += sizeof(InputSuperblock)) {
      prefetcher.template advance<Block::kHeaderBytes>();
      Factors factors;
      expand(block, false, factors);
      // Only the lowest tiles have registers for a second set of sums.
      Sums<Height> own_totals;
      Sums<Height>& totals = Height > 2 ? *hidden(&own_totals) : own_totals;
      totals.for_each([](Ints& sum, int, int) OUTRIDER_INLINE_LAMBDA { sum = opaque(Ints{}); });
      const std::byte* weights = block + Block::kHeaderBytes;
      const std::byte* codes = input + offsetof(InputSuperblock, codes);
      for (int pair = 0; pair < Block::kPairs; ++pair, weights += Block::kPairBytes, codes += 2 * Block::kGroup) {
        prefetcher.template advance<Block::kPairBytes>();
        add_pair(totals, code, weights, factors[pair], InputRows<Height>(codes, stride));
      }
      if constexpr (Block::kHasOffsets) expand(block, true, factors);
      scale(totals, block, factors, input, stride, pass.sums);
    }
  }

  static void multiply(const PanelProduct& product) {
    walk_panels<SuperblockKernel>(product, {Block::kDepth, Block::kBytes, sizeof(InputSuperblock)});
  }

 private:
  template <int Height>
  using Sums = Tile<Ints, Height, kTileVectors>;
  using Factors = Words[Block::kPairs][kTileVectors];

  static OUTRIDER_INLINE void expand(const std::byte* block, bool of_offsets, Factors& factors) {
    OUTRIDER_UNROLL
    for (int vector = 0; vector < kTileVectors; ++vector) {
      OUTRIDER_UNROLL
      for (int pair = 0; pair < Block::kPairs; ++pair)
        factors[pair][vector] = bits_as<Words>(Block::factors(block, pair, vector, of_offsets));
    }
  }

  template <int Height>
  static OUTRIDER_INLINE void add_pair(Sums<Height>& totals, const Code& code, const std::byte* weights,
                                       const Words* factors, const InputRows<Height>& rows) {
    constexpr int kSteps = Block::kInterleaves ? Block::kPairSteps : Block::kGroupSteps;
    OUTRIDER_UNROLL
    for (int first = 0; first < Block::kPairSteps; first += kSteps) {
      Sums<Height> tile;
      OUTRIDER_UNROLL
      for (int step = first; step < first + kSteps; ++step) {
        forget_memory();
        const auto operands = [&](int vector) OUTRIDER_INLINE_LAMBDA {
          return code.operand(weights + step / Unit::kSteps * Unit::kBytes, step % Unit::kSteps, 0, vector);
        };
        const auto inputs = [&](int row) OUTRIDER_INLINE_LAMBDA { return rows.word(row, step); };
        if (step == first) {
          tile.template set_products<Arithmetic>(operands, inputs);
        } else {
          tile.template add_products<Arithmetic>(operands, inputs);
        }
      }
      forget_memory();
      totals.for_each([&](Ints& total, int row, int vector) OUTRIDER_INLINE_LAMBDA {
        const Ints sum = tile.sums[row][vector];
        if constexpr (Block::kInterleaves) {
          total = opaque(total + add_short_pairs(bits_as<Shorts>(sum), bits_as<Shorts>(factors[vector])));
        } else {
          total = opaque(total + sum * (bits_as<Ints>(first == 0 ? factors[vector] << 16 : factors[vector]) >> 16));
        }
      });
    }
  }

  // The groups' sums of inputs give the offsets' share, or else that of the codes' bias.
  template <int Height>
  static OUTRIDER_INLINE void scale(const Sums<Height>& totals, const std::byte* block, const Factors& factors,
                                    const std::byte* input, std::ptrdiff_t stride, float* sums) {
    Sums<Height> shares;
    shares.for_each([](Ints& sum, int, int) OUTRIDER_INLINE_LAMBDA { sum = opaque(Ints{}); });
    for (int pair = 0; pair < Block::kPairs; ++pair) {
      InputRows<Height> rows(input + offsetof(InputSuperblock, sums) + pair * sizeof(int), stride);
      shares.template add_products<Dot<16>>([&](int vector) OUTRIDER_INLINE_LAMBDA { return factors[pair][vector]; },
                                            [&](int row) OUTRIDER_INLINE_LAMBDA { return rows.word(row, 0); });
    }
    OUTRIDER_UNROLL
    for (int vector = 0; vector < kTileVectors; ++vector) {
      const Floats scales = HalfGrids::scales(block, 0, vector);
      const Floats offsets = Block::kHasOffsets ? HalfGrids::offsets(block, 0, vector) : Floats{};
      forget_memory();
      OUTRIDER_UNROLL
      for (int row = 0; row < Height; ++row) {
        const Ints share = shares.sums[row][vector];
        const Ints total = totals.sums[row][vector] - share * (Block::kHasOffsets ? 0 : Arithmetic::kBias);
        Floats value = __builtin_convertvector(total, Floats) * scales;
        if constexpr (Block::kHasOffsets) value = multiply_add(offsets, __builtin_convertvector(share, Floats), value);
        float* sum = sums + row * kPanelWidth + vector * kLanes;
        store(sum, multiply_add(value, splat(load<float>(input + row * stride)), load(sum)));
      }
    }
  }
};

}  // namespace outrider::cpu::OUTRIDER_ISA
