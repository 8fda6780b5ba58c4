#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace outrider::tokenization {

// The bytes in the character that `lead` begins.
inline std::size_t character_size(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  if (byte < 0xE0) return byte < 0xC0 ? 1 : 2;
  return byte < 0xF0 ? 3 : 4;
}

// Removes and returns the first character of valid, non-empty UTF-8.
inline char32_t take_character(std::string_view& text) {
  const std::size_t size = character_size(text.front());
  char32_t character = static_cast<unsigned char>(text.front());
  if (size > 1) character &= 0x7FU >> size;
  for (std::size_t i = 1; i < size; ++i) character = (character << 6) | (static_cast<unsigned char>(text[i]) & 0x3FU);
  text.remove_prefix(size);
  return character;
}

// These too take valid UTF-8. The first two need it non-empty.
char32_t first_character(std::string_view text);
char32_t last_character(std::string_view text);
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

void append_character(char32_t character, std::string& text);
bool is_valid_utf8(std::string_view bytes);
std::string repair_utf8(std::string_view bytes);

// How many U+FFFD stand for a character that is cut short.
enum class ReplacementRule : std::uint8_t { kOnePerCharacter, kOnePerByte };

// Turns a stream of bytes into valid UTF-8, holding back a character until it is complete.
class Utf8Assembler {
 public:
  void append(std::string_view bytes, ReplacementRule rule, std::string& text);
  void flush(std::string& text);

 private:
  std::array<char, 4> held_{};
  std::uint8_t held_size_ = 0;
  ReplacementRule rule_ = ReplacementRule::kOnePerCharacter;
};

}  // namespace outrider::tokenization
