#include <algorithm>

#include "base/codebook.h"
#include "checkpoint/gguf/decoders.h"

// A block has 32 runs of eight weights, and begins with its scale unless it is TQ1_0 or IQ1_M.
namespace outrider::gguf {
namespace {

constexpr int kRuns = CodebookLayout::kGroups * CodebookLayout::kRuns;

// The indices are of the run's halves if there are two. The factor is that of its group, or of its half of that.
struct Run {
  unsigned indices[2];
  unsigned signs;
  unsigned factor;
};

template <Codebook Book, typename RunAt>
void store_runs(unsigned scale, Byte* stored, const RunAt& run_at) {
  constexpr int kIndices = layout_of(Book).run_indices;
  GroupIndices groups[CodebookLayout::kGroups];
  for (int number = 0; number < kRuns; ++number) {
    const Run run = run_at(number);
    GroupIndices& group = groups[number / 4];
    std::copy_n(run.indices, kIndices, &group.indices[number % 4 * kIndices]);
    group.signs[number % 4] = run.signs;
    group.factors[number % 4 / 2] = run.factor;
  }
  store_indexed_block(Book, scale, groups, stored);
}

// A byte is a fraction in base three. `count` bytes give as many digits from their first places, and so on.
Byte* split_trits(const Byte* __restrict bytes, int count, int places, Byte* __restrict digits) {
  for (int place = 0, power = 1; place < places; ++place, power *= 3) {
    for (int i = 0; i < count; ++i) *digits++ = bytes[i] * power % 256 * 3 >> 8;
  }
  return digits;
}

}  // namespace

// A run's digits make a number, which with a sign takes 13 bits. So a block is as large as in the file.
void decode_tq1_0(const Byte* block, Byte* stored, GroupGrid* /*grids*/) {
  constexpr unsigned kLargest = 6560;
  Byte digits[BlockFormat::kNestedDepth];
  split_trits(block + 48, 4, 4, split_trits(block + 32, 16, 5, split_trits(block, 32, 5, digits)));
  store_runs<Codebook::kTq1>(short_at(block + 52), stored, [&](int run) {
    unsigned number = 0;
    for (int i = 7; i >= 0; --i) number = 3 * number + digits[8 * run + i];
    return number > kLargest / 2 ? Run{{kLargest - number}, 1} : Run{{number}, 0};
  });
}

// For each four runs, 16 bits have their indices' top bits, a factor, and the sign of the eighth that is added to all.
void decode_iq1_s(const Byte* block, Byte* stored, GroupGrid* /*grids*/) {
  store_runs<Codebook::kIq1S>(short_at(block), stored, [=](int run) {
    const unsigned shared = short_at(&block[34 + run / 4 * 2]);
    return Run{{block[2 + run] | (shared >> (run % 4 * 3) & 7) << 8}, shared >> 15, shared >> 12 & 7};
  });
}

// A run has a nibble with its index's top bits and its eighth's sign. The scale lies in the nibbles above the factors.
void decode_iq1_m(const Byte* block, Byte* stored, GroupGrid* /*grids*/) {
  unsigned scale = 0;
  for (int i = 0; i < 4; ++i) scale |= nibble_at(block + 48, 4 * i + 3) << (4 * i);
  store_runs<Codebook::kIq1M>(scale, stored, [=](int run) {
    const unsigned extra = nibble_at(block + 32, run);
    return Run{
        {block[run] | (extra & 7) << 8}, extra >> 3, short_at(&block[48 + run / 8 * 2]) >> (run / 2 % 4 * 3) & 7};
  });
}

// Four runs have their indices, and then a word with seven signs for each and a factor.
void decode_iq2_xxs(const Byte* block, Byte* stored, GroupGrid* /*grids*/) {
  store_runs<Codebook::kIq2Xxs>(short_at(block), stored, [=](int run) {
    const Byte* four = &block[2 + run / 4 * 8];
    const unsigned shared = word_at(four + 4);
    return Run{{four[run % 4]}, shared >> (run % 4 * 7) & 127, shared >> 28};
  });
}

// A run's index and seven signs share 16 bits. The factors come last.
void decode_iq2_xs(const Byte* block, Byte* stored, GroupGrid* /*grids*/) {
  store_runs<Codebook::kIq2Xs>(short_at(block), stored, [=](int run) {
    const unsigned own = short_at(&block[2 + 2 * run]);
    return Run{{own & 511}, own >> 9, nibble_at(block + 66, run / 2)};
  });
}

// The indices' low bytes, the signs, the indices' top two bits, and the factors.
void decode_iq2_s(const Byte* block, Byte* stored, GroupGrid* /*grids*/) {
  store_runs<Codebook::kIq2S>(short_at(block), stored, [=](int run) {
    const unsigned high = block[66 + run / 4] >> (run % 4 * 2) & 3;
    return Run{{block[2 + run] | high << 8}, block[34 + run], nibble_at(block + 74, run / 2)};
  });
}

// The indices, and then for each four runs a word with seven signs for each and a factor.
void decode_iq3_xxs(const Byte* block, Byte* stored, GroupGrid* /*grids*/) {
  store_runs<Codebook::kIq3Xxs>(short_at(block), stored, [=](int run) {
    const unsigned shared = word_at(&block[66 + run / 4 * 4]);
    return Run{{block[2 + 2 * run], block[3 + 2 * run]}, shared >> (run % 4 * 7) & 127, shared >> 28};
  });
}

// The indices' low bytes, their top bits, the signs, and the factors.
void decode_iq3_s(const Byte* block, Byte* stored, GroupGrid* /*grids*/) {
  const auto index = [=](int i) { return block[2 + i] | (block[66 + i / 8] >> (i % 8) & 1U) << 8; };
  store_runs<Codebook::kIq3S>(short_at(block), stored, [=](int run) {
    return Run{{index(2 * run), index(2 * run + 1)}, block[74 + run], nibble_at(block + 106, run / 4)};
  });
}

}  // namespace outrider::gguf
