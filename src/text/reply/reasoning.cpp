#include "text/reply/reasoning.h"

#include <utility>

#include "base/error.h"

namespace outrider::reply {

ReasoningFormat find_reasoning_format(std::string_view name) {
  if (name == "deepseek_r1") return {.may_omit_begin = true};
  if (name == "qwen3") return {.may_end_with_call = true};
  fail("unknown --reasoning-parser \"{}\"; choose deepseek_r1 or qwen3", name);
}

ReasoningParser::ReasoningParser(const ReasoningRules& rules, std::unique_ptr<ReplyParser> answer)
    : rules_(rules), answer_(std::move(answer)) {}

void ReasoningParser::push(std::string_view text, std::vector<ReplyPiece>& pieces) {
  in_.append(text);
  if (state_ == State::kStart) read_start();
  if (state_ == State::kInside || state_ == State::kAfterCall) read_reasoning(pieces);
  if (state_ == State::kAnswer) write_answer(pieces);
}

void ReasoningParser::finish(std::vector<ReplyPiece>& pieces) {
  in_.take(in_.rest().size());
  is_inside() ? write_reasoning(pieces) : write_answer(pieces);
  answer_->finish(pieces);
}

// A model may repeat the begin mark with which its prompt ended.
void ReasoningParser::read_start() {
  static const Marks kMarks({kThinkBegin});
  in_.skip_space();
  const Outcome outcome = in_.take_one_of(kMarks).outcome;
  if (outcome == Outcome::kNotYet) return;
  if (outcome == Outcome::kYes) in_.release();
  state_ = outcome == Outcome::kYes || rules_.starts_inside ? State::kInside : State::kAnswer;
}

void ReasoningParser::read_reasoning(std::vector<ReplyPiece>& pieces) {
  static const Marks kEnd({kThinkEnd});
  static const Marks kEndOrCall({kThinkEnd, "<tool_call>"});
  if (state_ == State::kInside) {
    const std::string_view mark = in_.take_until(rules_.may_end_with_call ? kEndOrCall : kEnd).mark;
    write_reasoning(pieces);
    if (mark.empty()) return;
    state_ = State::kAfterCall;
  }
  // A call is held back, because the model may only be thinking of it.
  if (in_.take_until(kEnd).mark.empty()) return;
  write_reasoning(pieces);
  in_.take(kThinkEnd.size());
  in_.release();
  state_ = State::kAnswer;
}

void ReasoningParser::write_reasoning(std::vector<ReplyPiece>& pieces) {
  const std::string_view text = in_.release();
  if (rules_.is_shown) add_piece(ReplyPiece::Kind::kReasoning, text, pieces);
}

void ReasoningParser::write_answer(std::vector<ReplyPiece>& pieces) {
  in_.take(in_.rest().size());
  answer_->push(in_.release(), pieces);
}

}  // namespace outrider::reply
