#include "text/reply/think_tags.h"

#include <cstdint>
#include <utility>

#include "text/reply/formats.h"

namespace outrider::reply {
namespace {

constexpr std::string_view kThinkBegin = "<think>";
constexpr std::string_view kThinkEnd = "</think>";

class ThinkParser final : public ReasoningParser {
 public:
  ThinkParser(const ReasoningRules& rules, std::unique_ptr<ReplyParser> answer)
      : rules_(rules), answer_(std::move(answer)) {}

  void push(std::string_view text, std::vector<ReplyPiece>& pieces) override;
  void finish(std::vector<ReplyPiece>& pieces) override;

  bool is_inside() const override { return state_ == State::kStart ? rules_.starts_inside : state_ == State::kInside; }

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

void ThinkParser::push(std::string_view text, std::vector<ReplyPiece>& pieces) {
  in_.append(text);
  if (state_ == State::kStart) read_start();
  if (state_ == State::kInside || state_ == State::kAfterCall) read_reasoning(pieces);
  if (state_ == State::kAnswer) write_answer(pieces);
}

void ThinkParser::finish(std::vector<ReplyPiece>& pieces) {
  in_.take(in_.rest().size());
  is_inside() ? write_reasoning(pieces) : write_answer(pieces);
  answer_->finish(pieces);
}

// A model may repeat the begin mark with which its prompt ended.
void ThinkParser::read_start() {
  static const Marks kMarks({kThinkBegin});
  in_.skip_space();
  const Outcome outcome = in_.take_one_of(kMarks).outcome;
  if (outcome == Outcome::kNotYet) return;
  if (outcome == Outcome::kYes) in_.release();
  state_ = outcome == Outcome::kYes || rules_.starts_inside ? State::kInside : State::kAnswer;
}

void ThinkParser::read_reasoning(std::vector<ReplyPiece>& pieces) {
  static const Marks kEnd({kThinkEnd});
  static const Marks kEndOrCall({kThinkEnd, kToolCallTag});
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

void ThinkParser::write_reasoning(std::vector<ReplyPiece>& pieces) {
  const std::string_view text = in_.release();
  if (rules_.is_shown) add_piece(ReplyPiece::Kind::kReasoning, text, pieces);
}

void ThinkParser::write_answer(std::vector<ReplyPiece>& pieces) {
  in_.take(in_.rest().size());
  answer_->push(in_.release(), pieces);
}

}  // namespace

ReasoningFormat think_tags_format() {
  return {.make_parser = make_reasoning_parser<ThinkParser>,
          .begin = kThinkBegin,
          .end = kThinkEnd,
          .marks = {kThinkBegin, kThinkEnd}};
}

}  // namespace outrider::reply
