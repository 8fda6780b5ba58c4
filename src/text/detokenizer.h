#pragma once

#include <span>
#include <string>

#include "outrider/tokenizer.h"
#include "text/tokenizer/unicode.h"

namespace outrider {

// Decodes a reply token by token, as the continuation of its prompt, in constant time per token.
// A copy is a few bytes and goes on independently. The tokenizer must outlive it.
class Detokenizer {
 public:
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt, const DecodeOptions& options);

  // The whole UTF-8 characters that `token` completes.
  std::string push(TokenId token);
  // At the end of the reply: U+FFFD for a character that was left incomplete.
  std::string finish();

 private:
  bool is_shown(TokenId token) const;
  std::string without_prompt(std::string text);

  const Tokenizer* tokenizer_;
  DecodeOptions options_;
  tokenization::Utf8Assembler assembler_;
  std::string unfinished_in_prompt_;  // As replacement characters.
  bool at_start_ = true;
  bool after_special_ = false;
};

}  // namespace outrider
