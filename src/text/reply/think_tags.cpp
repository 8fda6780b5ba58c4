#include "text/reply/think_tags.h"

#include <cstdint>
#include <utility>

#include "text/reply/frame.h"

namespace outrider::reply {
namespace {

class ThinkParser final : public ReasoningParser {
 public:
  ThinkParser(const ReasoningRules& rules, std::unique_ptr<TextParser> answer)
      : ReasoningParser(rules),
        rules_(rules),
        begin_({rules_.begin}),
        end_({rules_.end}),
        end_or_call_({rules_.end, rules_.call_mark.empty() ? rules_.end : rules_.call_mark}),
        answer_(std::move(answer)) {}

  void push(std::string_view text, std::vector<ReplyPiece>& pieces) override;
  void finish(std::vector<ReplyPiece>& pieces) override;

 private:
  enum class State : std::uint8_t { kStart, kInside, kAfterCall, kAfterEnd, kAnswer };

  bool is_inside() const override { return state_ == State::kStart ? rules_.starts_inside : state_ == State::kInside; }

  void read_start();
  void read_reasoning(std::vector<ReplyPiece>& pieces);
  void write_reasoning(std::vector<ReplyPiece>& pieces);
  void write_answer(std::vector<ReplyPiece>& pieces);

  ReasoningRules rules_;
  Marks begin_;
  Marks end_;
  Marks end_or_call_;
  std::unique_ptr<TextParser> answer_;
  State state_ = State::kStart;
};

void ThinkParser::push(std::string_view text, std::vector<ReplyPiece>& pieces) {
  in_.append(text);
  if (state_ == State::kStart) read_start();
  if (state_ == State::kInside || state_ == State::kAfterCall) read_reasoning(pieces);
  if (state_ == State::kAfterEnd) {
    if (in_.skip_space()) state_ = State::kAnswer;
    answer_->push(release_other(), pieces);
  }
  if (state_ == State::kAnswer) write_answer(pieces);
}

void ThinkParser::finish(std::vector<ReplyPiece>& pieces) {
  in_.take(in_.rest().size());
  is_inside() ? write_reasoning(pieces) : write_answer(pieces);
  answer_->finish(pieces);
}

// A model may repeat the begin mark with which its prompt ended.
void ThinkParser::read_start() {
  in_.skip_space();
  const Outcome outcome = in_.take_one_of(begin_).outcome;
  if (outcome == Outcome::kNotYet) return;
  if (outcome == Outcome::kYes) release_other();
  state_ = outcome == Outcome::kYes || rules_.starts_inside ? State::kInside : State::kAnswer;
}

void ThinkParser::read_reasoning(std::vector<ReplyPiece>& pieces) {
  if (state_ == State::kInside) {
    const std::string_view mark = in_.take_until(end_or_call_).mark;
    write_reasoning(pieces);
    if (mark.empty()) return;
    state_ = State::kAfterCall;
  }
  // A call is held back, because the model may only be thinking of it.
  if (in_.take_until(end_).mark.empty()) return;
  write_reasoning(pieces);
  in_.take(rules_.end.size());
  release_other();
  state_ = State::kAfterEnd;
}

void ThinkParser::write_reasoning(std::vector<ReplyPiece>& pieces) {
  const std::string_view text = release_other();
  if (rules_.is_shown) add_piece(ReplyPiece::Kind::kReasoning, text, pieces);
}

void ThinkParser::write_answer(std::vector<ReplyPiece>& pieces) {
  in_.take(in_.rest().size());
  answer_->push(release_answer(), pieces);
}

}  // namespace

ReasoningFormat think_tags_format(std::string_view begin, std::string_view end, ThinkHabits habits) {
  return {.make_parser = make_reasoning_parser<ThinkParser>,
          .begin = begin,
          .end = end,
          .marks = {words_of(begin).front(), end},
          .may_omit_begin = habits.may_omit_begin,
          .may_end_with_call = habits.may_end_with_call};
}

ReasoningRules rules_between(std::string begin, std::string end, bool starts_inside) {
  return {make_reasoning_parser<ThinkParser>, std::move(begin), std::move(end), starts_inside};
}

}  // namespace outrider::reply
