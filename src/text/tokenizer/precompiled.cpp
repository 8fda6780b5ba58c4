// SentencePiece's normalization, as the tokenizers library applies it. Debian's SentencePiece has no interface to it.
#include <utf8proc.h>

#include <cstring>
#include <utility>
#include <vector>

#include "base/error.h"
#include "text/tokenizer/growth.h"
#include "text/tokenizer/normalizers.h"

namespace outrider::tokenization {
namespace {

// The size of a trie in bytes, the trie as one of darts-clone's double arrays, and then strings that end in zero.
class ReplacementTable {
 public:
  explicit ReplacementTable(std::string_view table) {
    std::uint32_t bytes = 0;
    if (table.size() >= sizeof bytes) std::memcpy(&bytes, table.data(), sizeof bytes);
    if (bytes < sizeof bytes || bytes > table.size() - sizeof bytes) fail("its precompiled_charsmap is cut short");
    units_.resize(bytes / sizeof(std::uint32_t));
    std::memcpy(units_.data(), table.data() + sizeof bytes, units_.size() * sizeof(std::uint32_t));
    replacements_ = table.substr(sizeof bytes + bytes);
  }

  // That of the shortest key that `text` begins with.
  std::optional<std::string_view> find(std::string_view text) const {
    std::size_t node = offset_of(units_.front());
    for (const unsigned char byte : text.substr(0, text.find('\0'))) {
      node ^= byte;
      if (node >= units_.size() || (units_[node] & (kValueMark | 0xFF)) != byte) return {};
      const bool ends_key = (units_[node] & kLeafMark) != 0;
      node ^= offset_of(units_[node]);
      if (!ends_key) continue;
      if (node >= units_.size() || (units_[node] & ~kValueMark) > replacements_.size()) return {};
      return replacements_.c_str() + (units_[node] & ~kValueMark);
    }
    return {};
  }

 private:
  static constexpr std::uint32_t kValueMark = 1U << 31;
  static constexpr std::uint32_t kLeafMark = 1U << 8;
  static constexpr std::uint32_t kFarMark = 1U << 9;

  static std::uint32_t offset_of(std::uint32_t unit) { return unit >> 10 << ((unit & kFarMark) != 0 ? 8 : 0); }

  std::vector<std::uint32_t> units_;
  std::string replacements_;
};

std::string_view take_grapheme(std::string_view& text) {
  std::string_view rest = text;
  utf8proc_int32_t state = 0;
  for (auto last = static_cast<utf8proc_int32_t>(take_character(rest)); !rest.empty(); take_character(rest)) {
    const auto next = static_cast<utf8proc_int32_t>(first_character(rest));
    if (utf8proc_grapheme_break_stateful(std::exchange(last, next), next, &state)) break;
  }
  const std::size_t size = text.size() - rest.size();
  return std::exchange(text, rest).substr(0, size);
}

}  // namespace

// A short grapheme is replaced whole if it can be, and any other by its characters.
Normalizer precompiled_normalizer(std::string_view table) {
  constexpr std::size_t kLongestWhole = 5;
  return [replacements = ReplacementTable(table)](std::string& text) {
    std::string result;
    for (std::string_view rest = text; !rest.empty();) {
      check_growth(text.size(), result.size());
      std::string_view grapheme = take_grapheme(rest);
      if (const auto whole = grapheme.size() <= kLongestWhole ? replacements.find(grapheme) : std::nullopt) {
        result += *whole;
        continue;
      }
      for (std::size_t size = 0; !grapheme.empty(); grapheme.remove_prefix(size)) {
        size = character_size(grapheme.front());
        result += replacements.find(grapheme.substr(0, size)).value_or(grapheme.substr(0, size));
      }
    }
    text = repair_utf8(result);
  };
}

}  // namespace outrider::tokenization
