#pragma once

#include <span>
#include <string>

#include "outrider/tokenizer.h"

namespace outrider {

// Decodes a reply token by token, as the continuation of its prompt, in constant time per token.
class Detokenizer {
 public:
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt, const DecodeOptions& options);

  // The whole UTF-8 characters that `token` completes.
  std::string push(TokenId token);
  // At the end of the reply: U+FFFD for a character that was left incomplete.
  std::string finish();
};

}  // namespace outrider
