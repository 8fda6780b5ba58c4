#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "text/reply/reply_parser.h"
#include "text/reply/scanner.h"

namespace outrider::reply {

inline constexpr std::string_view kThinkBegin = "<think>";
inline constexpr std::string_view kThinkEnd = "</think>";

// The habits of one family of models.
struct ReasoningFormat {
  bool may_omit_begin = false;
  bool may_end_with_call = false;  // A <tool_call> that no end mark follows has ended the reasoning.
};

// By a name of --reasoning-parser. Throws Error for an unknown one.
ReasoningFormat find_reasoning_format(std::string_view name);

struct ReasoningRules {
  bool starts_inside = false;  // Otherwise there is reasoning only if the reply opens with the begin mark.
  bool may_end_with_call = false;
  bool is_shown = true;
};

// Takes the reasoning from the start of a reply, and gives the rest to the parser of the answer.
class ReasoningParser final : public ReplyParser {
 public:
  ReasoningParser(const ReasoningRules& rules, std::unique_ptr<ReplyParser> answer);

  void push(std::string_view text, std::vector<ReplyPiece>& pieces) override;
  void finish(std::vector<ReplyPiece>& pieces) override;

  bool is_inside() const { return state_ == State::kStart ? rules_.starts_inside : state_ == State::kInside; }

 private:
  enum class State : std::uint8_t { kStart, kInside, kAfterCall, kAnswer };

  void read_start();
  void read_reasoning(std::vector<ReplyPiece>& pieces);
  void write_reasoning(std::vector<ReplyPiece>& pieces);
  void write_answer(std::vector<ReplyPiece>& pieces);

  ReasoningRules rules_;
  std::unique_ptr<ReplyParser> answer_;
  Scanner in_;
  State state_ = State::kStart;
};

}  // namespace outrider::reply
