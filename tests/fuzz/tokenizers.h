#pragma once

#include <algorithm>

#include "fuzz/harness.h"
#include "text/detokenizer.h"

namespace outrider::fuzz {

inline void check_decoding(const Tokenizer& tokenizer, std::span<const TokenId> tokens, const DecodeOptions& options) {
  const std::string whole = tokenizer.decode(tokens, options);
  require(tokenization::is_valid_utf8(whole), "decoded text is UTF-8");
  Detokenizer detokenizer(tokenizer, {}, options);
  std::string streamed;
  for (const TokenId token : tokens) streamed += detokenizer.push(token);
  require(streamed + detokenizer.finish() == whole, "decoding token by token equals decoding at once");
}

// Encodes the text, and decodes its tokens and then the first of the vocabulary.
inline void use_tokenizer(const Tokenizer& tokenizer, std::string_view text) {
  constexpr int kMostDecoded = 64;
  std::vector<TokenId> tokens = tokenizer.encode(text, true);
  require(std::ranges::all_of(tokens, [&](TokenId token) { return token >= 0 && token < tokenizer.vocab_size(); }),
          "encoding gives ids of the vocabulary");
  for (TokenId token = 0; token <= std::min(tokenizer.vocab_size(), kMostDecoded); ++token) {
    require(tokenization::is_valid_utf8(tokenizer.piece(token)), "a piece is UTF-8");
    tokens.push_back(token);
  }
  check_decoding(tokenizer, tokens, {});
  check_decoding(tokenizer, tokens, {.skip_special_tokens = false});
}

}  // namespace outrider::fuzz
