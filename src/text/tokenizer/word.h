#pragma once

#include <string_view>

namespace outrider::tokenization {

// SentencePiece's stand-in for a space, U+2581.
inline constexpr std::string_view kMetaspace = "▁";

// A stretch of text that no token crosses: valid UTF-8, never empty.
struct Word {
  std::string_view text;
  bool begins_text;

  Word slice(std::size_t begin, std::size_t end) const {
    return {text.substr(begin, end - begin), begins_text && begin == 0};
  }
};

}  // namespace outrider::tokenization
