#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace outrider::tokenization {

// Byte-fallback tokens, such as "<0x0A>", give one U+FFFD for each stray byte.
ReplacementRule replacement_rule(std::string_view piece);

// Turns a piece into the bytes that it adds to a text. Those depend only on whether it comes first, which is what
// lets a reply be decoded in constant time per token; a step that would need more context is refused.
class Decoder {
 public:
  void add_byte_level();
  void add_byte_fallback();
  void add_fuse() { fused_ = true; }
  void add_metaspace(std::string replacement, bool drop_from_first);
  void add_replace(Pattern pattern, std::string replacement);
  void add_strip(std::string character, std::size_t start, std::size_t stop);
  void add_word_piece(std::string prefix, bool cleans_up);
  // What the absence of a decoder means.
  void add_spaces_between_tokens();

  std::string decode(std::string_view piece, bool first) const;

 private:
  std::vector<std::function<void(std::string& text, bool first)>> steps_;
  bool fused_ = false;  // Later steps are defined on the whole text, not on each token.
};

}  // namespace outrider::tokenization
