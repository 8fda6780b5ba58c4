#pragma once

#include <cstdint>

#include "base/block_format.h"

#ifdef __CUDACC__
#define OUTRIDER_DECODE __device__ __forceinline__
#else
#define OUTRIDER_DECODE inline __attribute__((always_inline))
#endif

// Weights that are stored as indices into a codebook, and the one decoder that all devices use for them.
//
// A block has the same bits as in a GGUF file, in an order that suits kernels. Its 256 weights are eight groups of four
// runs of eight. Two groups make a unit, which is some 32-bit words. After the four units comes the head, which is some
// 16-bit halves: a float16 scale, and whatever the units have no room for.
//
// A run decodes to a word of four-bit codes, whose byte i has those of weights i and i + 4. A code's top bit is its
// sign. It stands for scale * factor * level, and a stored factor counts the odd numbers.
namespace outrider {

struct CodebookLayout {
  static constexpr int kRunDepth = 8;
  static constexpr int kRuns = 4;  // In a group.
  static constexpr int kGroupDepth = kRuns * kRunDepth;
  static constexpr int kGroups = BlockFormat::kNestedDepth / kGroupDepth;
  static constexpr int kUnits = kGroups / 2;

  // Each group has `count` values end to end, from bit `first` + `stride` times its number in the unit or the block.
  struct Field {
    int count = 0;
    int bits = 0;
    int first = 0;
    int stride = 0;
    bool is_in_head = false;

    [[gnu::always_inline]] constexpr int start(int group) const {
      return first + (is_in_head ? group : group % 2) * stride;
    }
  };

  int unit_words = 0;
  int head_halves = 0;
  int run_indices = 1;  // A unit begins with the low byte of each index.
  Field high;           // The rest of each index.
  Field signs;          // For each place in a run's word, a bit for each run. With seven, the last gives even parity.
  Field flips;          // Or one sign for a whole run or group.
  Field factors;

  [[gnu::always_inline]] constexpr int head_offset() const { return kUnits * unit_words * 4; }
  [[gnu::always_inline]] constexpr int block_bytes() const { return head_offset() + head_halves * 2; }
};

[[gnu::always_inline]] constexpr CodebookLayout layout_of(Codebook codebook) {
  switch (codebook) {
    case Codebook::kTq1:
      return {3, 3, 1, {4, 4, 64, 16}, {}, {4, 1, 16, 4, true}, {}};
    case Codebook::kIq1S:
      return {3, 1, 1, {4, 3, 64, 16}, {}, {1, 1, 79, 16}, {1, 3, 76, 16}};
    case Codebook::kIq1M:
      return {3, 4, 1, {4, 3, 64, 16}, {}, {4, 1, 76, 16}, {2, 3, 16, 6, true}};
    case Codebook::kIq2Xxs:
      return {4, 1, 1, {}, {7, 4, 64, 32}, {}, {1, 4, 92, 32}};
    case Codebook::kIq2Xs:
      return {4, 5, 1, {4, 1, 92, 32}, {7, 4, 64, 32}, {}, {2, 4, 16, 8, true}};
    case Codebook::kIq2S:
      return {5, 1, 1, {4, 2, 128, 16}, {8, 4, 64, 32}, {}, {2, 4, 136, 16}};
    case Codebook::kIq3Xxs:
      return {6, 1, 2, {}, {7, 4, 128, 32}, {}, {1, 4, 156, 32}};
    case Codebook::kIq3S:
      return {6, 7, 2, {8, 1, 16, 8, true}, {8, 4, 128, 32}, {}, {1, 4, 80, 4, true}};
    default:
      return {};
  }
}

// Where a run's word has the code of one of its weights.
[[gnu::always_inline]] constexpr int code_shift(int weight) { return weight % 4 * 8 + weight / 4 * 4; }

constexpr CodeLevels levels_of(Codebook codebook) {
  switch (codebook) {
    case Codebook::kTq1:
      return {7, 1, {-1, 0, 1, 0, 0, 0, 0, 0, 1, 0, -1}};
    case Codebook::kIq1S:
    case Codebook::kIq1M:  // Here the sign is that of an eighth which is added to -1, 0 or 1.
      return {7, 0.125F, {-7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7}};
    case Codebook::kIq3Xxs:
      return {7, 0.25F, {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62}};
    case Codebook::kIq3S:
      return {7, 1, {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15}};
    default:
      return {7, 0.125F, {8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43}};
  }
}

constexpr BlockFormat indexed_format(Codebook codebook) {
  return {.bits = 4,
          .group = BlockFormat::kNestedDepth,
          .grid = BlockFormat::Grid::kNested,
          .levels = levels_of(codebook),
          .codebook = codebook,
          .indexed_bytes = static_cast<std::uint8_t>(layout_of(codebook).block_bytes())};
}

// Calls visit.operator()<Book>() for a codebook other than kNone.
template <Codebook Book = Codebook::kTq1, typename Visit>
OUTRIDER_DECODE void with_codebook(Codebook codebook, const Visit& visit) {
  if constexpr (Book != Codebook::kIq3S) {
    if (codebook != Book) return with_codebook<static_cast<Codebook>(static_cast<int>(Book) + 1)>(codebook, visit);
  }
  visit.template operator()<Book>();
}

// Decodes one group. `Source` gives `Word`, which is 32 bits or a vector of them with an output in each lane;
// word(index) of the group's unit; half(index) of the head; and entry<Book>(index) of a codebook.
template <Codebook Book, typename Source>
class IndexedGroup {
 public:
  using Word = typename Source::Word;

  OUTRIDER_DECODE IndexedGroup(const Source& source, int group) : source_(source), group_(group) {
    constexpr CodebookLayout kLayout = layout_of(Book);
    high_ = read(kLayout.high) << 8;
    flips_ = read(kLayout.flips);
    factors_ = read(kLayout.factors);
    signs_ = read(kLayout.signs);
    if constexpr (kLayout.signs.count == 7) {
      signs_ &= 0x0fffffff;
      Word parity = signs_ ^ signs_ << 16;
      parity ^= parity << 8;
      signs_ |= (parity ^ parity << 4) & 0xf0000000;
    }
  }

  OUTRIDER_DECODE Word codes(int run) const {
    constexpr CodebookLayout kLayout = layout_of(Book);
    Word codes = entry(run * kLayout.run_indices);
    if constexpr (kLayout.run_indices == 2) codes |= entry(2 * run + 1) << 4;
    if constexpr (kLayout.signs.count > 0) return codes | (signs_ << (3 - run) & kSignBits);
    return codes | ((Word{} - (flips_ >> (kLayout.flips.count > 1 ? run : 0) & 1)) & kSignBits);
  }

  // Of the group's first or second 16 weights.
  OUTRIDER_DECODE Word factor(int half) const {
    constexpr CodebookLayout::Field kField = layout_of(Book).factors;
    return (factors_ >> (kField.count == 2 ? half * kField.bits : 0) & ((1U << kField.bits) - 1)) << 1 | 1;
  }

 private:
  static constexpr std::uint32_t kSignBits = 0x88888888;

  // Other fields may follow it.
  OUTRIDER_DECODE Word read(CodebookLayout::Field field) const {
    const int start = field.start(group_);
    if (field.count == 0) return Word{};
    if (!field.is_in_head) return source_.word(start / 32) >> start % 32;
    Word halves = source_.half(start / 16);
    if (16 % field.stride != 0) halves |= source_.half((start + field.stride - 1) / 16) << 16;
    return halves >> start % 16;
  }

  OUTRIDER_DECODE Word entry(int number) const {
    constexpr CodebookLayout kLayout = layout_of(Book);
    const Word low = source_.word(group_ % 2 * kLayout.run_indices + number / 4) >> (number % 4 * 8) & 0xff;
    const Word high = high_ >> (number * kLayout.high.bits) & ((1U << kLayout.high.bits) - 1) << 8;
    return source_.template entry<Book>(low | high);
  }

  const Source& source_;
  int group_;
  Word high_;
  Word flips_;
  Word factors_;
  Word signs_;
};

// What a file says of a group.
struct GroupIndices {
  unsigned indices[2 * CodebookLayout::kRuns] = {};
  unsigned signs[CodebookLayout::kRuns] = {};  // For each run, a bit for each weight or one for all.
  unsigned factors[2] = {};
};

// A block's scale is the bits of a float16.
void store_indexed_block(Codebook codebook, unsigned scale, const GroupIndices* groups, std::uint8_t* block);
void dequantize_indexed_block(Codebook codebook, const std::uint8_t* block, float* values);

}  // namespace outrider
