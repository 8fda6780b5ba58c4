#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace outrider {

struct ReplyPiece {
  enum class Kind : std::uint8_t {
    kContent,
    kReasoning,
    kCall,       // Begins a tool call. The text is the function's whole name.
    kArguments,  // Continues the latest call. Joined, these are one JSON object, unless the model broke off.
  };

  Kind kind;
  std::string text;  // Whole UTF-8 characters, and never empty.

  bool operator==(const ReplyPiece&) const = default;
};

// Sorts one reply's text into pieces as it arrives. How the text is split never changes the joined pieces.
class ReplyParser {
 public:
  virtual ~ReplyParser() = default;

  // By default, everything is content.
  virtual void push(std::string_view text, std::vector<ReplyPiece>& pieces) {
    if (!text.empty()) pieces.push_back({ReplyPiece::Kind::kContent, std::string(text)});
  }
  // Gives up whatever was held back.
  virtual void finish(std::vector<ReplyPiece>& /*pieces*/) {}
};

}  // namespace outrider
