#include "server/wire/json_writer.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>

#include "text/tokenizer/unicode.h"

namespace outrider::server {
namespace {

// The empty text for a character that needs no short escape. Some clients split a stream into lines at the last three.
std::string_view escape_of(std::string_view character) {
  if (character == "\"") return "\\\"";
  if (character == "\\") return "\\\\";
  if (character == "\n") return "\\n";
  if (character == "\t") return "\\t";
  if (character == "\xC2\x85") return "\\u0085";
  if (character == "\xE2\x80\xA8") return "\\u2028";
  if (character == "\xE2\x80\xA9") return "\\u2029";
  return {};
}

}  // namespace

JsonWriter& JsonWriter::key(std::string_view name) {
  value(name);
  out_ += ':';
  after_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::value(std::string_view text) {
  std::string repaired;
  if (!tokenization::is_valid_utf8(text)) text = repaired = tokenization::repair_utf8(text);
  literal("\"");
  while (!text.empty()) {
    const std::string_view character = text.substr(0, tokenization::character_size(text.front()));
    text.remove_prefix(character.size());
    if (const std::string_view escape = escape_of(character); !escape.empty()) {
      out_ += escape;
    } else if (const unsigned code = static_cast<unsigned char>(character[0]); code < 0x20) {
      out_ += fmt::format("\\u{:04x}", code);
    } else {
      out_ += character;
    }
  }
  out_ += '"';
  return *this;
}

JsonWriter& JsonWriter::value(double number) {
  if (!std::isfinite(number)) return value(nullptr);
  std::array<char, 32> digits;
  const std::string_view text(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
  literal(text);
  if (text.find_first_of(".e") == std::string_view::npos) out_ += ".0";  // Typed clients expect a float.
  return *this;
}

JsonWriter& JsonWriter::value(std::span<const TokenId> tokens) {
  begin_array();
  for (const TokenId token : tokens) integer(token);
  return end_array();
}

JsonWriter& JsonWriter::open(char bracket) {
  literal({&bracket, 1});
  after_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::close(char bracket) {
  out_ += bracket;
  after_value_ = true;
  return *this;
}

JsonWriter& JsonWriter::literal(std::string_view text) {
  if (after_value_) out_ += ',';
  out_ += text;
  after_value_ = true;
  return *this;
}

JsonWriter& JsonWriter::integer(std::int64_t number) { return literal(std::to_string(number)); }

}  // namespace outrider::server
