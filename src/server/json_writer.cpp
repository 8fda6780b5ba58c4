#include "server/json_writer.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cmath>

namespace outrider::server {
namespace {

struct Sequence {
  std::size_t length;
  bool whole;
};

// The longest start of `bytes` that could begin one character (Unicode, table 3-7), and at least one byte.
Sequence first_sequence(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead < 0xC2 || lead > 0xF4) return {1, lead < 0x80};
  const std::size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (std::size_t i = 1; i < length; ++i, low = 0x80, high = 0xBF) {
    const unsigned next = i < bytes.size() ? static_cast<unsigned char>(bytes[i]) : 0;
    if (next < low || next > high) return {i, false};
  }
  return {length, true};
}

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

// Removes the first character from `bytes`.
std::string_view take_character(std::string_view& bytes) {
  const Sequence sequence = first_sequence(bytes);
  const std::string_view character = sequence.whole ? bytes.substr(0, sequence.length) : "\xEF\xBF\xBD";
  bytes.remove_prefix(sequence.length);
  return character;
}

}  // namespace

JsonWriter& JsonWriter::key(std::string_view name) {
  value(name);
  out_ += ':';
  after_value_ = false;
  return *this;
}

JsonWriter& JsonWriter::value(std::string_view text) {
  literal("\"");
  while (!text.empty()) {
    const std::string_view character = take_character(text);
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

std::string to_valid_utf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) text += take_character(bytes);
  return text;
}

}  // namespace outrider::server
