#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/vocabulary.h"
#include "text/tokenizer/word.h"

namespace outrider::tokenization {

// A string that becomes one token wherever it appears, before the text around it is split.
struct AddedToken {
  std::string content;
  TokenId id = kNoToken;
  bool special = false;
  bool normalized = false;  // Sought in the normalized text.
  bool single_word = false;
  bool lstrip = false;  // Swallows the whitespace before it.
  bool rstrip = false;
};

class AddedTokenMatcher {
 public:
  AddedTokenMatcher() = default;
  explicit AddedTokenMatcher(std::vector<AddedToken> tokens);
  // The index points into the tokens, which a move leaves in place and a copy would not.
  AddedTokenMatcher(AddedTokenMatcher&&) = default;
  AddedTokenMatcher& operator=(AddedTokenMatcher&&) = default;

  // Appends the leftmost, longest matches to `ids`, and calls `encode_between` for the text around them, in order.
  void split(Word word, std::vector<TokenId>& ids, const std::function<void(Word)>& encode_between) const;

 private:
  const AddedToken* longest_prefix(std::string_view text) const;
  bool stands_alone(std::string_view before, std::string_view after) const;

  std::vector<AddedToken> tokens_;
  PrefixIndex index_;
  std::optional<Pattern> word_character_;
};

}  // namespace outrider::tokenization
