#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "outrider/output.h"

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

// Sorts one reply into pieces as it arrives. How its deltas are merged never changes the joined pieces.
class ReplyParser {
 public:
  virtual ~ReplyParser() = default;

  // The delta that has a `finish` also gives up whatever was held back.
  virtual void read(const OutputDelta& delta, std::vector<ReplyPiece>& pieces) = 0;
};

}  // namespace outrider
