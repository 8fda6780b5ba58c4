#include "base/codebook.h"

#include <cstring>

#include "base/codebook_tables.h"
#include "base/dtype.h"

namespace outrider {
namespace {

using Layout = CodebookLayout;

template <typename Value>
Value value_at(const std::uint8_t* bytes, std::ptrdiff_t index) {
  Value value = 0;
  std::memcpy(&value, bytes + index * sizeof value, sizeof value);
  return value;
}

struct BlockBytes {
  using Word = std::uint32_t;

  Word word(int index) const { return value_at<Word>(unit, index); }
  Word half(int index) const { return value_at<std::uint16_t>(head, index); }
  template <Codebook Book>
  static Word entry(Word index) {
    return kCodebookEntries<Book>.codes[index];
  }

  const std::uint8_t* unit;
  const std::uint8_t* head;
};

std::ptrdiff_t unit_offset(const Layout& layout, int group) {
  return std::ptrdiff_t{group} / 2 * layout.unit_words * 4;
}

// A run's signs, each at the lowest bit of its weight's code.
std::uint32_t spread_signs(unsigned signs) {
  const auto to_bytes = [](unsigned four) { return (four & 15) * 0x00204081 & 0x01010101; };
  return to_bytes(signs) | to_bytes(signs >> 4) << 4;
}

// Into a block that began as zeros.
template <Codebook Book>
void store_group(const GroupIndices& given, int group, std::uint8_t* block) {
  constexpr Layout kLayout = layout_of(Book);
  std::uint8_t* unit = block + unit_offset(kLayout, group);
  const auto put = [&](Layout::Field field, std::uint64_t values) {
    const int start = field.start(group);
    std::uint8_t* bytes = (field.is_in_head ? block + kLayout.head_offset() : unit) + start / 8;
    values = (values & ((std::uint64_t{1} << field.count * field.bits) - 1)) << start % 8;
    for (int bit = 0; bit < start % 8 + field.count * field.bits; bit += 8) *bytes++ |= values >> bit;
  };
  const auto put_each = [&](Layout::Field field, const unsigned* values, int shift = 0) {
    unsigned all = 0;
    for (int i = 0; i < field.count; ++i) all |= (values[i] >> shift & ((1U << field.bits) - 1)) << i * field.bits;
    put(field, all);
  };
  constexpr int kIndices = Layout::kRuns * kLayout.run_indices;
  for (int i = 0; i < kIndices; ++i) unit[group % 2 * kIndices + i] = given.indices[i];
  put_each(kLayout.high, given.indices, 8);
  put_each(kLayout.flips, given.signs);
  put_each(kLayout.factors, given.factors);
  std::uint32_t signs = 0;
  for (int run = 0; run < Layout::kRuns; ++run) signs |= spread_signs(given.signs[run]) << run;
  put(kLayout.signs, signs);
}

}  // namespace

void store_indexed_block(Codebook codebook, unsigned scale, const GroupIndices* groups, std::uint8_t* block) {
  with_codebook(codebook, [&]<Codebook Book>() {
    constexpr Layout kLayout = layout_of(Book);
    std::memset(block, 0, kLayout.block_bytes());
    block[kLayout.head_offset()] = scale;
    block[kLayout.head_offset() + 1] = scale >> 8;
    for (int group = 0; group < Layout::kGroups; ++group) store_group<Book>(groups[group], group, block);
  });
}

void dequantize_indexed_block(Codebook codebook, const std::uint8_t* block, float* values) {
  with_codebook(codebook, [&]<Codebook Book>() {
    constexpr Layout kLayout = layout_of(Book);
    constexpr CodeLevels kLevels = levels_of(Book);
    for (int group = 0; group < Layout::kGroups; ++group) {
      const BlockBytes bytes{block + unit_offset(kLayout, group), block + kLayout.head_offset()};
      const IndexedGroup<Book, BlockBytes> own(bytes, group);
      for (int run = 0; run < Layout::kRuns; ++run) {
        const float scale = from_float16(bytes.half(0)) * static_cast<float>(own.factor(run / 2));
        const std::uint32_t codes = own.codes(run);
        // Adding zero makes a negative zero positive, as the other formats' offsets do.
        for (int i = 0; i < Layout::kRunDepth; ++i)
          *values++ = scale * kLevels.of(static_cast<int>(codes >> code_shift(i) & 15)) + 0;
      }
    }
  });
}

}  // namespace outrider
