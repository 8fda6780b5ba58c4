#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "outrider/tokenizer.h"

namespace outrider::reply {

// UTF-8 never has this byte, so no model can write it. It keeps text from matching a mark, and clients never see it.
inline constexpr char kQuote = '\xFF';

// Those of the marks that are tokens of their own.
std::vector<std::string_view> token_marks_of(const std::vector<std::string_view>& marks, const Tokenizer& tokenizer);

// Where a mark is a token, the same characters in several tokens are only text. This puts kQuote before their last
// byte, so nothing is held back.
class MarkQuoter {
 public:
  explicit MarkQuoter(std::vector<std::string_view> token_marks);

  // Takes the whole text of one token.
  std::string push(std::string_view token);

 private:
  std::vector<std::string_view> marks_;
  std::size_t longest_ = 0;
  std::string tail_;  // As much of the earlier text as may begin a mark.
};

std::string without_quotes(std::string_view text);

}  // namespace outrider::reply
