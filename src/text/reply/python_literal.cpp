#include "text/reply/python_literal.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "base/parse_json.h"
#include "text/reply/json_text.h"
#include "text/reply/json_value_reader.h"
#include "text/reply/scanner.h"

namespace outrider::reply {
namespace {

std::string escape_of(unsigned code) {
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return escape_of(0xD800 + ((code - 0x10000) >> 10)) + escape_of(0xDC00 + (code & 0x3FF));
}

// Python also allows +1, 1_000, .5 and 5.
std::string as_json_number(std::string_view word) {
  std::string number(word.substr(word.starts_with('+') ? 1 : 0));
  std::erase(number, '_');
  const std::size_t point = number.find('.');
  if (point == std::string::npos || std::ranges::none_of(number, is_digit)) return number;
  if (!is_digit(number[point + 1])) number.insert(point + 1, "0");
  if (point == 0 || !is_digit(number[point - 1])) number.insert(point, "0");
  return number;
}

// Each method returns whether the text was what it reads.
class Translator {
 public:
  explicit Translator(std::string_view text) { in_.append(text); }

  std::optional<std::string> run() {
    if (!value(0) || in_.skip_space()) return {};
    return std::move(json_);
  }

 private:
  bool value(int depth) {
    if (depth > kMaxJsonDepth || !in_.skip_space()) return false;
    if (in_.take_if('[')) return items(']', depth);
    if (in_.take_if('(')) return items(')', depth);
    if (in_.take_if('{')) return items('}', depth);
    return is_at_string() ? string() : word();
  }

  bool items(char closer, int depth) {
    const bool has_keys = closer == '}';
    json_ += has_keys ? '{' : '[';
    for (bool first = true; !take(closer); first = false) {
      if (!first && !take(',')) return false;
      if (take(closer)) break;
      if (!first) json_ += ", ";
      if ((has_keys && !key()) || !value(depth + 1)) return false;
    }
    json_ += has_keys ? '}' : ']';
    return true;
  }

  bool key() {
    const bool needs_quotes = !is_at_string();
    if (needs_quotes) json_ += '"';
    if (!(needs_quotes ? word() : string())) return false;
    json_ += needs_quotes ? "\": " : ": ";
    return take(':');
  }

  bool word() {
    const std::string_view text = in_.take_while([](char c) { return c == '+' || (c != ':' && is_name_character(c)); });
    const std::optional<std::string> json = text == "True"    ? "true"
                                            : text == "False" ? "false"
                                            : text == "None"  ? "null"
                                                              : as_json(as_json_number(text));
    json_ += json.value_or("");
    return json.has_value();
  }

  bool string() {
    const bool is_triple = in_.rest().starts_with(std::string(3, in_.peek()));
    const std::string_view quote = in_.take(is_triple ? 3 : 1);
    json_ += '"';
    while (!in_.rest().starts_with(quote)) {
      if (in_.is_waiting()) return false;
      if (!in_.take_if('\\')) {
        json_ += escaped(in_.take(1));
      } else if (!escape()) {
        return false;
      }
    }
    in_.take(quote.size());
    json_ += '"';
    return true;
  }

  bool escape() {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (in_.take_if('x')) return character(2, 16);
    if (in_.take_if('u')) return character(4, 16);
    if (in_.take_if('U')) return character(8, 16);
    if (in_.peek() >= '0' && in_.peek() <= '7') return character(3, 8);
    if (const std::size_t index = kLetters.find(in_.peek()); index != std::string_view::npos) {
      in_.take(1);
      json_ += escaped(kMeanings.substr(index, 1));
    } else if (!in_.take_if('\n')) {
      json_ += escaped("\\");
    }
    return true;
  }

  // Only an octal code may be shorter than `size`.
  bool character(std::size_t size, int base) {
    const std::string_view digits = in_.rest().substr(0, size);
    unsigned code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    if ((in_.take(end - digits.data()).size() < size && base != 8) || code > 0x10FFFF) return false;
    json_ += escape_of(code);
    return true;
  }

  bool is_at_string() const { return in_.peek() == '\'' || in_.peek() == '"'; }
  bool take(char wanted) { return in_.skip_space() && in_.take_if(wanted); }

  Scanner in_;
  std::string json_;
};

}  // namespace

std::optional<std::string> python_literal_as_json(std::string_view text) { return Translator(text).run(); }

}  // namespace outrider::reply
