#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "text/reply/call_writer.h"

namespace outrider::reply {

// The base of every format of tool calls, each of which is a state machine over a scanner.
class CallParser : public ReplyParser {
 public:
  explicit CallParser(std::shared_ptr<const CallRules> rules) : out_(in_, std::move(rules)) {}

  void push(std::string_view text, std::vector<ReplyPiece>& pieces) final;
  void finish(std::vector<ReplyPiece>& pieces) final;

 protected:
  // Returns false if it needs more text.
  virtual bool step() = 0;

  // Writes content up to the next mark, which it returns but does not take. Empty if there is none so far.
  std::string_view content_until(const Marks& marks);

  Scanner in_;
  CallWriter out_;
};

template <typename Parser>
std::unique_ptr<ReplyParser> make_call_parser(std::shared_ptr<const CallRules> rules) {
  return std::make_unique<Parser>(std::move(rules));
}

}  // namespace outrider::reply
