#pragma once

#include <string>
#include <string_view>

// GPT-2's alphabet, which spells each of the 256 bytes as one printable character: a space is "Ġ".
namespace outrider::tokenization {

// Both replace the contents of their last argument.
void to_byte_level(std::string_view bytes, std::string& spelling);
// False if the spelling, which is valid UTF-8, has a character from outside the alphabet.
bool from_byte_level(std::string_view spelling, std::string& bytes);

}  // namespace outrider::tokenization
