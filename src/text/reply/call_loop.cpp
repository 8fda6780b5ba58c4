#include "text/reply/call_loop.h"

namespace outrider::reply {

Outcome CallLoop::drop_one_of(const Marks& marks) {
  in_.skip_space();
  const Outcome outcome = in_.take_one_of(marks).outcome;
  if (outcome == Outcome::kYes) in_.release();
  return outcome;
}

Outcome CallLoop::drop_all_of(const Marks& marks) {
  Outcome outcome = Outcome::kYes;
  while (outcome == Outcome::kYes) outcome = drop_one_of(marks);
  return outcome;
}

bool CallLoop::step() {
  if (state_ == State::kContent) {
    if (!find_call()) return false;
    state_ = State::kCall;
  }
  const bool is_in_call = state_ == State::kCall;
  const Outcome outcome = is_in_call ? read_call() : read_after_call();
  if (outcome == Outcome::kNo) state_ = State::kContent;
  if (outcome == Outcome::kYes) state_ = is_in_call ? State::kAfterCall : State::kCall;
  return outcome != Outcome::kNotYet;
}

}  // namespace outrider::reply
