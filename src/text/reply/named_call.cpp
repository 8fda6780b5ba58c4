#include "text/reply/named_call.h"

namespace outrider::reply {

Outcome NamedCallReader::read(Scanner& in, CallWriter& out, const Marks& separators, std::string_view id_mark) {
  while (state_ != State::kArguments) {
    if (state_ != State::kSeparator) {
      const std::string_view word = in.take_while(is_name_character);
      if (state_ == State::kName) name_ += word;
      if (in.is_waiting()) return Outcome::kNotYet;
      if (!out.may_call(name_)) return Outcome::kNo;
      state_ = State::kSeparator;
    } else if (in.skip_space() && in.peek() == '{') {
      out.begin_call(name_);
      state_ = State::kArguments;
    } else {
      const auto [outcome, mark] = in.take_one_of(separators);
      if (outcome != Outcome::kYes) return outcome;
      if (mark == id_mark) state_ = State::kId;
    }
  }
  const Outcome outcome = arguments_.read(in, out);
  if (outcome == Outcome::kYes) out.end_call();
  return outcome;
}

}  // namespace outrider::reply
