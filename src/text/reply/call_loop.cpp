#include "text/reply/call_loop.h"

namespace outrider::reply {

Outcome CallLoop::drop_all_of(const Marks& marks) {
  while (true) {
    in_.skip_space();
    if (const Outcome outcome = in_.take_one_of(marks).outcome; outcome != Outcome::kYes) return outcome;
    in_.release();
  }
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
