#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/budget.h"

// Python's view of UTF-8 text: a character is a code point.
namespace outrider::jinja {

inline constexpr std::size_t kNotFound = std::string_view::npos;

// Text under construction, counted against the budget.
class TextBuilder {
 public:
  TextBuilder& operator<<(std::string_view piece);
  void repeat(std::string_view piece, std::size_t times);
  std::string take() { return std::move(text_); }

 private:
  Budget::Lease lease_;
  std::string text_;
};

bool is_valid_utf8(std::string_view text);
std::size_t count_characters(std::string_view text);
// The byte at which character `index` starts, or the text's size if it has no such character.
std::size_t character_offset(std::string_view text, std::size_t index);
// These remove a character from a text that is not empty.
char32_t pop_front(std::string_view& text);
char32_t pop_back(std::string_view& text);
// Throws for a surrogate or a number beyond Unicode.
std::string encode(char32_t character);

bool is_space(char32_t character);
bool is_alpha(char32_t character);
bool is_decimal(char32_t character);
bool is_digit(char32_t character);
bool is_numeric(char32_t character);
bool is_alphanumeric(char32_t character);
bool is_word(char32_t character);
bool is_lower(char32_t character);
bool is_upper(char32_t character);
bool is_printable(char32_t character);

std::string to_lower(std::string_view text);
std::string to_upper(std::string_view text);
std::string to_title(std::string_view text);
std::string capitalize(std::string_view text);
std::string casefold(std::string_view text);

enum class Side : std::uint8_t { kLeft, kRight, kBoth };
std::string_view strip(std::string_view text, Side side = Side::kBoth);
std::string_view strip(std::string_view text, Side side, std::string_view characters);

// These take linear time, which std::string_view's own searches do not promise.
std::size_t find_first(std::string_view text, std::string_view needle, std::size_t from = 0);
std::size_t find_last(std::string_view text, std::string_view needle);

std::vector<std::string_view> split_lines(std::string_view text, bool keep_ends = false);
std::string escape_html(std::string_view text);

}  // namespace outrider::jinja
