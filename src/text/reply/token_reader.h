#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "outrider/tokenizer.h"
#include "text/reply/text_parser.h"

namespace outrider::reply {

// What a reply's tokens tell that its text does not.
struct TokenRules {
  std::vector<std::string_view> token_marks;  // These count only as single tokens.
  std::function<bool(TokenId)> is_hidden;     // Whether a token's text is left out. May be null.
};

// For `is_hidden`, where special tokens are decoded only for the sake of the marks. It borrows the tokenizer.
std::function<bool(TokenId)> special_tokens_other_than(std::vector<std::string_view> marks, const Tokenizer& tokenizer);

std::unique_ptr<ReplyParser> make_reply_parser(TokenRules rules, std::unique_ptr<TextParser> parser);

}  // namespace outrider::reply
