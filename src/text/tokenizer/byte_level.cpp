#include "text/tokenizer/byte_level.h"

#include <array>
#include <cstdint>

#include "text/tokenizer/unicode.h"

namespace outrider::tokenization {
namespace {

// Printable Latin-1 characters stand for themselves; the other 68 bytes take the characters from U+0100 on.
constexpr auto kCharacterOfByte = [] {
  std::array<char16_t, 256> characters{};
  char16_t next = 0x100;
  for (char16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = printable ? byte : next++;
  }
  return characters;
}();

constexpr auto kByteOfCharacter = [] {
  std::array<std::int16_t, 256 + 68> bytes{};
  bytes.fill(-1);
  for (std::int16_t byte = 0; byte < 256; ++byte) bytes[kCharacterOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

void to_byte_level(std::string_view bytes, std::string& spelling) {
  spelling.clear();
  for (const char byte : bytes) {
    const char16_t character = kCharacterOfByte[static_cast<unsigned char>(byte)];
    if (character < 0x80) {
      spelling += byte;
    } else {
      spelling += static_cast<char>(0xC0 | (character >> 6));
      spelling += static_cast<char>(0x80 | (character & 0x3F));
    }
  }
}

bool from_byte_level(std::string_view spelling, std::string& bytes) {
  bytes.clear();
  while (!spelling.empty()) {
    const char32_t character = take_character(spelling);
    if (character >= kByteOfCharacter.size() || kByteOfCharacter[character] < 0) return false;
    bytes += static_cast<char>(kByteOfCharacter[character]);
  }
  return true;
}

}  // namespace outrider::tokenization
