#pragma once

#include "base/codebook.h"
#include "base/codebook_tables.h"
#include "device/cpu/kernels/superblock_matmul.h"

// Indices into a codebook stay as they are in memory. A few blocks at a time are expanded in the cache, and every tile
// of rows multiplies them there as superblocks.
namespace outrider::cpu::OUTRIDER_ISA {

OUTRIDER_INLINE Words gather(const std::uint32_t* table, Words indices) {
#if defined(OUTRIDER_AVX512)
  return bits_as<Words>(_mm512_mask_i32gather_epi32(__m512i{}, 0xffff, bits_as<__m512i>(indices), table, 4));
#elif defined(OUTRIDER_AVX2)
  // The zeros cut the instruction's dependence on whatever its register held.
  return bits_as<Words>(_mm256_mask_i32gather_epi32(opaque(__m256i{}), reinterpret_cast<const int*>(table),
                                                    bits_as<__m256i>(indices), opaque(~__m256i{}), 4));
#else
  Words found{};
  OUTRIDER_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) found[lane] = table[indices[lane]];
  return found;
#endif
}

// Levels with their bias, a byte each.
struct ExpandedLevels : Coding<8> {
  static constexpr int kWidth = 7;
  using Arithmetic = Dot<kWidth>;
  using Coding::Coding;

  OUTRIDER_INLINE const ExpandedLevels& in_memory() const { return *this; }
  static OUTRIDER_INLINE Words operand(const std::byte* unit, int step, int /*part*/, int vector) {
    return Unit::unpack(unit, step, vector);
  }
};

// Its scales, a plane of factors for each pair, and the levels.
struct ExpandedBlock : Superblock<ExpandedLevels> {
  static constexpr int kHeaderBytes = kFactorsAt + kPairs * Unit::kPlaneBytes;
  static constexpr int kBytes = kHeaderBytes + kPairs * kPairBytes;

  static OUTRIDER_INLINE Shorts factors(const std::byte* block, int pair, int vector, bool /*of_offsets*/) {
    return load<Shorts>(block + kFactorsAt + pair * Unit::kPlaneBytes + vector * sizeof(Words));
  }
};

// A panel's block has a plane for each word of the units, and then one for each half of the head.
class IndexedKernel {
 public:
  static void pack(const std::byte* codes, const GroupGrid* /*grids*/, int depth, const BlockFormat& format,
                   std::byte* block) {
    const CodebookLayout layout = layout_of(format.codebook);
    for (int first = 0; first < depth; first += kDepth, block += block_bytes(format), codes += kDepth * kPanelWidth) {
      for (int lane = 0; lane < kPanelWidth; ++lane) {
        for (int at = 0; at < layout.block_bytes(); at += 2)
          store(block + offset_of(layout, lane, at), load<std::uint16_t>(codes + offset_in_words(lane, at)));
      }
    }
  }

  static void dequantize(const std::byte* block, int output, int depth, const BlockFormat& format, float* values) {
    const CodebookLayout layout = layout_of(format.codebook);
    for (int first = 0; first < depth; first += kDepth, block += block_bytes(format)) {
      std::uint8_t own[kDepth];
      for (int at = 0; at < layout.block_bytes(); at += 2)
        store(own + at, load<std::uint16_t>(block + offset_of(layout, output, at)));
      dequantize_indexed_block(format.codebook, own, values + first);
    }
  }

  // As in `walk_panels`, few rows take a panel at a time, and many take several, so that each input serves them all.
  static void multiply(const PanelProduct& product) {
    alignas(kCacheLine) std::byte expanded[kMostBlocks * ExpandedBlock::kBytes];
    const bool streaming = product.rows <= kStreamingTiles * Kernel::kRows;
    const int together = streaming ? 1 : smaller(product.panels, kMostBlocks);
    const int at_once = streaming ? kStreamingBlocks : kMostBlocks / together;
    const int blocks = product.depth / kDepth;
    for (int first_panel = 0; first_panel < product.panels; first_panel += together) {
      const int panels = smaller(together, product.panels - first_panel);
      for (int first = 0; first < blocks; first += at_once) {
        const int count = smaller(at_once, blocks - first);
        for (std::ptrdiff_t panel = 0; panel < panels; ++panel) {
          const std::byte* stored = product.weights + ((first_panel + panel) * product.panel_stride * blocks + first) *
                                                          block_bytes(product.blocks);
          with_codebook(product.blocks.codebook, [&]<Codebook Book>() {
            expand<Book>(stored, count, product.blocks.levels, expanded + panel * count * ExpandedBlock::kBytes);
          });
        }
        multiply_expanded(product, expanded, first_panel, panels, first, count);
      }
    }
  }

 private:
  using Kernel = SuperblockKernel<ExpandedLevels, ExpandedBlock>;
  using Levels = Coding<4, ExpandedLevels::kWidth>;
  static constexpr int kDepth = BlockFormat::kNestedDepth;
  static constexpr int kWordPlaneBytes = 4 * kPanelWidth;
  static constexpr int kHalfPlaneBytes = 2 * kPanelWidth;
  // The first fit the L1 cache beside a codebook.
  static constexpr int kStreamingBlocks = larger(kStreamingBlockBytes / (kDepth * kPanelWidth), 1);
  static constexpr int kMostBlocks = (64 << 10) / (kDepth * kPanelWidth);

  // A vector of outputs.
  struct Planes {
    using Word = Words;

    OUTRIDER_INLINE Words word(int index) const { return load<Words>(unit + index * kWordPlaneBytes); }
    OUTRIDER_INLINE Words half(int index) const {
      return __builtin_convertvector(load<Halves>(head + index * kHalfPlaneBytes), Words);
    }
    template <Codebook Book>
    static OUTRIDER_INLINE Words entry(Words indices) {
      return gather(kCodebookEntries<Book>.codes, indices);
    }

    const std::byte* unit;
    const std::byte* head;
  };

  // Of a lane's byte number `at`.
  static OUTRIDER_INLINE int offset_in_words(int lane, int at) { return at / 4 * kWordPlaneBytes + lane * 4 + at % 4; }
  static OUTRIDER_INLINE int offset_of(const CodebookLayout& layout, int lane, int at) {
    return at < layout.head_offset() ? offset_in_words(lane, at) : at * kPanelWidth + lane * 2;
  }

  template <Codebook Book>
  __attribute__((noinline)) static void expand(const std::byte* block, int count, const CodeLevels& given,
                                               std::byte* target) {
    constexpr CodebookLayout kLayout = layout_of(Book);
    constexpr int kUnitBytes = kLayout.unit_words * kWordPlaneBytes;
    constexpr int kAhead = 2 * kStreamingBlocks * kLayout.block_bytes() * kPanelWidth;
    const Levels levels(given);
    for (; count > 0; --count, block += kLayout.block_bytes() * kPanelWidth, target += ExpandedBlock::kBytes) {
      const std::byte* head = block + kLayout.head_offset() * kPanelWidth;
      __builtin_memcpy(target, head, kHalfPlaneBytes);
      prefetch<kLayout.head_halves * kHalfPlaneBytes>(head + kAhead);
      for (unsigned unit = 0; unit < CodebookLayout::kUnits; ++unit) {
        prefetch<kUnitBytes>(block + unit * kUnitBytes + kAhead);
        for (int vector = 0; vector < kTileVectors; ++vector) {
          const Planes planes{block + unit * kUnitBytes + vector * sizeof(Words), head + vector * sizeof(Halves)};
          expand_group<Book>(planes, 2 * unit, levels, target + vector * sizeof(Words));
          expand_group<Book>(planes, 2 * unit + 1, levels, target + vector * sizeof(Words));
        }
      }
    }
  }

  template <int Count>
  static OUTRIDER_INLINE void prefetch(const std::byte* bytes) {
    OUTRIDER_UNROLL
    for (int done = 0; done < Count; done += kCacheLine) __builtin_prefetch(bytes + done, 0, 2);
  }

  template <Codebook Book>
  static OUTRIDER_INLINE void expand_group(const Planes& planes, int number, const Levels& levels, std::byte* target) {
    const IndexedGroup<Book, Planes> group(planes, number);
    store(target + ExpandedBlock::kFactorsAt + number * kWordPlaneBytes, group.factor(0) | group.factor(1) << 16);
    target += ExpandedBlock::kHeaderBytes + number * ExpandedBlock::kPairBytes;
    OUTRIDER_UNROLL
    for (int run = 0; run < CodebookLayout::kRuns; ++run, target += 2 * kWordPlaneBytes) {
      const Words codes = group.codes(run);
      store(target, levels.of(codes & 0x0f0f0f0f));
      store(target + kWordPlaneBytes, levels.of(codes >> 4 & 0x0f0f0f0f));
    }
  }

  static void multiply_expanded(const PanelProduct& product, const std::byte* expanded, int first_panel, int panels,
                                int first, int count) {
    for_each_row_tile<Kernel::kRows>(product.rows, [&]<int Height>(int row, int /*index*/) {
      for (std::ptrdiff_t panel = 0; panel < panels; ++panel) {
        Kernel::pass<Height, false>(
            {.input = product.input + row * product.input_stride + first * sizeof(InputSuperblock),
             .input_stride = product.input_stride,
             .weights = expanded + panel * count * ExpandedBlock::kBytes,
             .steps = count,
             .blocks = product.blocks,
             .sums = product.sums + ((first_panel + panel) * product.rows + row) * kPanelWidth,
             .resume = first > 0 || product.add_to_sums,
             .ahead = expanded});
      }
    });
  }
};

}  // namespace outrider::cpu::OUTRIDER_ISA
