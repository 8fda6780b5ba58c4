#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

namespace outrider::tokenization {
namespace {

constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80; }
bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }
bool is_lead(char byte) { return static_cast<unsigned char>(byte) >= 0xC2 && static_cast<unsigned char>(byte) <= 0xF4; }

// The second byte is what rules out overlong forms, surrogates and values past U+10FFFF.
bool may_follow(std::string_view begun, char next) {
  if (!is_continuation(next)) return false;
  if (begun.size() > 1) return true;
  const auto byte = static_cast<unsigned char>(next);
  switch (static_cast<unsigned char>(begun.front())) {
    case 0xE0:
      return byte >= 0xA0;
    case 0xED:
      return byte < 0xA0;
    case 0xF0:
      return byte >= 0x90;
    case 0xF4:
      return byte < 0x90;
    default:
      return true;
  }
}

// Unicode's White_Space property.
bool is_whitespace(char32_t character) {
  if (character <= 0x85) return character == ' ' || (character >= '\t' && character <= '\r') || character == 0x85;
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(character));
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

std::size_t start_of_last_character(std::string_view text) {
  std::size_t start = text.size() - 1;
  while (is_continuation(text[start])) --start;
  return start;
}

}  // namespace

char32_t first_character(std::string_view text) { return take_character(text); }

char32_t last_character(std::string_view text) { return first_character(text.substr(start_of_last_character(text))); }

std::string_view trim_start(std::string_view text) {
  while (!text.empty() && is_whitespace(first_character(text))) take_character(text);
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (!text.empty() && is_whitespace(last_character(text))) text = text.substr(0, start_of_last_character(text));
  return text;
}

void append_character(char32_t character, std::string& text) {
  std::array<utf8proc_uint8_t, 4> bytes;
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data());
  for (utf8proc_ssize_t i = 0; i < size; ++i) text += static_cast<char>(bytes[i]);
}

bool is_valid_utf8(std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size();) {
    if (is_ascii(bytes[at])) {
      ++at;
      continue;
    }
    const std::size_t size = character_size(bytes[at]);
    if (!is_lead(bytes[at]) || size > bytes.size() - at) return false;
    for (std::size_t i = 1; i < size; ++i) {
      if (!may_follow(bytes.substr(at, i), bytes[at + i])) return false;
    }
    at += size;
  }
  return true;
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  Utf8Assembler assembler;
  assembler.append(bytes, ReplacementRule::kOnePerCharacter, text);
  assembler.flush(text);
  return text;
}

void Utf8Assembler::append(std::string_view bytes, ReplacementRule rule, std::string& text) {
  for (const char byte : bytes) {
    if (held_size_ > 0 && may_follow({held_.data(), held_size_}, byte)) {
      held_[held_size_++] = byte;
      if (held_size_ < character_size(held_[0])) continue;
      text.append(held_.data(), held_size_);
      held_size_ = 0;
      continue;
    }
    flush(text);
    if (is_ascii(byte)) {
      text += byte;
    } else if (is_lead(byte)) {
      held_[held_size_++] = byte;
      rule_ = rule;
    } else {
      text += kReplacementCharacter;
    }
  }
}

void Utf8Assembler::flush(std::string& text) {
  if (held_size_ == 0) return;
  const int count = rule_ == ReplacementRule::kOnePerByte ? held_size_ : 1;
  for (int i = 0; i < count; ++i) text += kReplacementCharacter;
  held_size_ = 0;
}

}  // namespace outrider::tokenization
