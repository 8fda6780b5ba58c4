#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/reply/reply_parser.h"

namespace outrider::reply {

// Sorts text, whose spelled marks have been quoted, into pieces. How it is split never changes the joined pieces.
class TextParser {
 public:
  virtual ~TextParser() = default;

  // By default, everything is content.
  virtual void push(std::string_view text, std::vector<ReplyPiece>& pieces) {
    if (!text.empty()) pieces.push_back({ReplyPiece::Kind::kContent, std::string(text)});
  }
  // Gives up whatever was held back.
  virtual void finish(std::vector<ReplyPiece>& /*pieces*/) {}
};

}  // namespace outrider::reply
