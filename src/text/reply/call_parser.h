#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "text/reply/call_writer.h"

namespace outrider::reply {

// The base of every format of tool calls, each of which is a state machine over a scanner.
class CallParser : public TextParser {
 public:
  explicit CallParser(std::shared_ptr<const CallRules> rules) : out_(in_, std::move(rules)) {}

  void push(std::string_view text, std::vector<ReplyPiece>& pieces) final;
  void finish(std::vector<ReplyPiece>& pieces) final;

 protected:
  // Returns false if it needs more text.
  virtual bool step() = 0;

  // Writes content up to the next mark, which it returns but does not take. Empty if there is none so far.
  // `bare` is the one among them that begins a call without the format's own mark. Once the content has quoted a mark,
  // it counts no more, since the call that it would begin is quoted too.
  std::string_view content_until(const Marks& marks, std::string_view bare = {});

  Scanner in_;
  CallWriter out_;
};

template <typename Parser>
std::unique_ptr<TextParser> make_call_parser(std::shared_ptr<const CallRules> rules) {
  return std::make_unique<Parser>(std::move(rules));
}

}  // namespace outrider::reply
