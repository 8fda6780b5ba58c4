#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "text/jinja/error.h"

namespace outrider::jinja {
namespace {

constexpr char32_t kReplacementCharacter = 0xFFFD;

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

// The character's size in bytes, or a negative number if it is malformed.
std::ptrdiff_t decode_first(std::string_view text, std::int32_t& character) {
  return utf8proc_iterate(reinterpret_cast<const std::uint8_t*>(text.data()), std::ssize(text), &character);
}

std::int32_t code(char32_t character) { return static_cast<std::int32_t>(character); }

bool in_categories(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code(character));
  return category >= first && category <= last;
}

bool is_cased(char32_t character) { return in_categories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT); }

bool is_line_break(char32_t c) {
  return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 || c == 0x2029;
}

std::u32string fold(char32_t character) {
  std::array<std::int32_t, 4> folded{};
  const auto size = utf8proc_decompose_char(code(character), folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  return {folded.begin(), folded.begin() + std::clamp<std::ptrdiff_t>(size, 0, folded.size())};
}

enum class Case : std::uint8_t { kLower, kUpper, kTitle };

void append_lower(TextBuilder& out, char32_t character, bool ends_word) {
  if (character == U'İ') {
    out << "i\u0307";
  } else {
    out << encode(character == U'Σ' && ends_word ? U'ς' : utf8proc_tolower(code(character)));
  }
}

// utf8proc maps one character to one. Those whose capital is several (ß, ﬁ) are the ones that fold to several.
void append_capital(TextBuilder& out, char32_t character, Case wanted) {
  const std::u32string folded = character > 0x7F && is_lower(character) ? fold(character) : U"";
  const std::u32string parts = folded.size() > 1 ? folded : std::u32string(1, character);
  out << encode(wanted == Case::kTitle ? utf8proc_totitle(code(parts[0])) : utf8proc_toupper(code(parts[0])));
  for (const char32_t part : parts.substr(1))
    out << encode(wanted == Case::kTitle ? part : utf8proc_toupper(code(part)));
}

// `word_start` applies to a character that follows no cased one.
std::string change_case(std::string_view text, Case first, Case word_start, Case other) {
  TextBuilder out;
  bool in_word = false;
  for (Case wanted = first; !text.empty(); wanted = in_word ? other : word_start) {
    const char32_t character = pop_front(text);
    if (std::string_view rest = text; wanted == Case::kLower) {
      append_lower(out, character, in_word && (rest.empty() || !is_cased(pop_front(rest))));
    } else {
      append_capital(out, character, wanted);
    }
    in_word = is_cased(character);
  }
  return out.take();
}

template <typename Predicate>
std::string_view strip_if(std::string_view text, Side side, Predicate unwanted) {
  for (auto rest = text; side != Side::kRight && !rest.empty() && unwanted(pop_front(rest));) text = rest;
  for (auto rest = text; side != Side::kLeft && !rest.empty() && unwanted(pop_back(rest));) text = rest;
  return text;
}

}  // namespace

TextBuilder& TextBuilder::operator<<(std::string_view piece) {
  lease_.grow(piece.size());
  text_ += piece;
  return *this;
}

void TextBuilder::repeat(std::string_view piece, std::size_t times) {
  if (piece.empty()) return;
  Budget::check_room(times, piece.size());
  Budget::spend(times / 4);
  lease_.grow(times * piece.size());
  while (times-- > 0) text_ += piece;
}

bool is_valid_utf8(std::string_view text) {
  for (std::int32_t character = 0; !text.empty();) {
    const std::ptrdiff_t size = decode_first(text, character);
    if (size < 0) return false;
    text.remove_prefix(size);
  }
  return true;
}

std::size_t count_characters(std::string_view text) {
  // Every new string is counted, so this takes eight bytes at a time.
  constexpr std::uint64_t kLowBits = 0x0101010101010101;
  std::size_t count = text.size();
  for (std::uint64_t word = 0; text.size() >= sizeof word; text.remove_prefix(sizeof word)) {
    std::memcpy(&word, text.data(), sizeof word);
    const std::uint64_t continuations = (word >> 7) & ~(word >> 6) & kLowBits;
    count -= (continuations * kLowBits) >> 56;
  }
  return count - std::count_if(text.begin(), text.end(), is_continuation);
}

std::size_t character_offset(std::string_view text, std::size_t index) {
  std::size_t offset = 0;
  // A character is at least one byte, so `index` bytes never go too far.
  while (index > 0 && offset < text.size()) {
    const std::string_view skipped = text.substr(offset, index);
    index -= count_characters(skipped);
    offset += skipped.size();
  }
  while (offset < text.size() && is_continuation(text[offset])) ++offset;
  Budget::spend_on_bytes(offset);
  return offset;
}

char32_t pop_front(std::string_view& text) {
  Budget::spend();
  std::int32_t character = 0;
  const std::ptrdiff_t size = decode_first(text, character);
  text.remove_prefix(size > 0 ? size : 1);
  return size > 0 ? character : kReplacementCharacter;
}

char32_t pop_back(std::string_view& text) {
  std::size_t start = text.size() - 1;
  while (start > 0 && is_continuation(text[start])) --start;
  std::string_view last = text.substr(start);
  text.remove_suffix(last.size());
  return pop_front(last);
}

std::string encode(char32_t character) {
  if (!utf8proc_codepoint_valid(code(character))) raise("U+{:04X} is not a character", std::uint32_t{character});
  std::array<std::uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code(character), bytes.data())};
}

bool is_space(char32_t c) {
  return c == '\t' || c == 0x1F || is_line_break(c) || utf8proc_category(code(c)) == UTF8PROC_CATEGORY_ZS;
}
bool is_alpha(char32_t c) { return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_decimal(char32_t c) { return utf8proc_category(code(c)) == UTF8PROC_CATEGORY_ND; }
bool is_digit(char32_t c) {
  return is_decimal(c) || std::u32string_view(U"⁰¹²³⁴⁵⁶⁷⁸⁹₀₁₂₃₄₅₆₇₈₉①②③④⑤⑥⑦⑧⑨").find(c) != kNotFound;
}
bool is_numeric(char32_t c) { return in_categories(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }
bool is_alphanumeric(char32_t c) { return is_alpha(c) || is_numeric(c); }
bool is_word(char32_t c) { return c == '_' || is_alphanumeric(c); }
bool is_lower(char32_t c) { return utf8proc_category(code(c)) == UTF8PROC_CATEGORY_LL; }
bool is_upper(char32_t c) { return utf8proc_category(code(c)) == UTF8PROC_CATEGORY_LU; }
bool is_printable(char32_t c) { return c == ' ' || in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO); }

std::string to_lower(std::string_view text) { return change_case(text, Case::kLower, Case::kLower, Case::kLower); }
std::string to_upper(std::string_view text) { return change_case(text, Case::kUpper, Case::kUpper, Case::kUpper); }
std::string to_title(std::string_view text) { return change_case(text, Case::kTitle, Case::kTitle, Case::kLower); }
std::string capitalize(std::string_view text) { return change_case(text, Case::kTitle, Case::kLower, Case::kLower); }

std::string casefold(std::string_view text) {
  TextBuilder out;
  while (!text.empty()) {
    for (const char32_t part : fold(pop_front(text))) out << encode(part);
  }
  return out.take();
}

std::string_view strip(std::string_view text, Side side) { return strip_if(text, side, is_space); }

std::string_view strip(std::string_view text, Side side, std::string_view characters) {
  return strip_if(text, side, [&](char32_t c) { return find_first(characters, encode(c)) != kNotFound; });
}

std::size_t find_first(std::string_view text, std::string_view needle, std::size_t from) {
  if (from + needle.size() > text.size()) return kNotFound;
  if (needle.empty()) return from;
  const auto* match = static_cast<const char*>(memmem(&text[from], text.size() - from, needle.data(), needle.size()));
  const std::size_t end = match != nullptr ? match - text.data() : text.size();
  Budget::spend(1 + (end - from + needle.size()) / 16);
  return match != nullptr ? end : kNotFound;
}

std::size_t find_last(std::string_view text, std::string_view needle) {
  if (needle.size() > text.size()) return kNotFound;
  // Searches mirrored copies of ever longer tails, so that the cost follows the match's distance from the end.
  const std::string mirrored_needle(needle.rbegin(), needle.rend());
  for (std::size_t window = 64 + 2 * needle.size();; window *= 2) {
    const std::string tail(text.rbegin(), text.rbegin() + static_cast<std::ptrdiff_t>(std::min(window, text.size())));
    const std::size_t match = find_first(tail, mirrored_needle);
    if (match != kNotFound) return text.size() - match - needle.size();
    if (window >= text.size()) return kNotFound;
  }
}

std::vector<std::string_view> split_lines(std::string_view text, bool keep_ends) {
  std::vector<std::string_view> lines;
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t line_size = text.size() - rest.size();
    const char32_t character = pop_front(rest);
    if (!is_line_break(character)) continue;
    if (character == '\r' && rest.starts_with('\n')) rest.remove_prefix(1);
    Budget::check_room(lines.size(), sizeof text);
    lines.push_back(text.substr(0, keep_ends ? text.size() - rest.size() : line_size));
    text = rest;
  }
  if (!text.empty()) lines.push_back(text);
  return lines;
}

std::string escape_html(std::string_view text) {
  constexpr std::string_view kSpecial = "&<>\"'";
  constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#34;", "&#39;"};
  Budget::spend(text.size());
  TextBuilder out;
  for (const char& byte : text) {
    const std::size_t special = kSpecial.find(byte);
    out << (special == kNotFound ? std::string_view(&byte, 1) : kEntities[special]);
  }
  return out.take();
}

}  // namespace outrider::jinja
