#include "text/reply/json_calls.h"

#include <utility>

#include "text/reply/json_text.h"

namespace outrider::reply {

Outcome JsonArgumentsReader::read(Scanner& in, CallWriter& out) {
  std::string json;
  const Outcome outcome = value_.read(in, json);
  out.add_arguments(json);
  return outcome;
}

Outcome JsonCallsReader::read(Scanner& in, CallWriter& out) {
  while (state_ != State::kDone) {
    if (state_ == State::kArguments) {
      if (const Outcome outcome = arguments_.read(in, out); outcome != Outcome::kYes) return outcome;
      state_ = State::kAfterValue;
    } else if (state_ == State::kKey || state_ == State::kValue) {
      if (const Outcome outcome = value_.read(in, json_); outcome != Outcome::kYes) return outcome;
      if (!(state_ == State::kKey ? accept_key() : accept_value(out))) return Outcome::kNo;
      json_.clear();
    } else {
      if (!in.skip_space()) return Outcome::kNotYet;
      if (!read_punctuation(in, out)) return Outcome::kNo;
    }
  }
  return Outcome::kYes;
}

bool JsonCallsReader::read_punctuation(Scanner& in, CallWriter& out) {
  const auto take = [&](char wanted, State next) {
    if (!in.take_if(wanted)) return false;
    state_ = next;
    return true;
  };
  switch (state_) {
    case State::kStart:
      in_list_ = take('[', State::kCall);
      return in_list_ || take('{', State::kKey);
    case State::kCall:
      return take('{', State::kKey);
    case State::kColon:
      return take(':', State::kValueStart);
    case State::kValueStart:
      state_ = State::kValue;
      if (is_at_arguments() && !call_.name.empty() && in.peek() == '{') {
        out.begin_call(call_.name);
        call_.has_begun = true;
        state_ = State::kArguments;
      }
      return true;
    case State::kAfterValue:
      return take(',', State::kKey) || (take('}', in_list_ ? State::kAfterCall : State::kDone) && end_call(out));
    default:
      if (!take(',', State::kCall) && !take(']', State::kDone)) return false;
      in.release();
      return true;
  }
}

bool JsonCallsReader::accept_key() {
  const std::optional<std::string> key = unquoted(as_json(json_).value_or(""));
  if (!key) return false;
  key_ = *key;
  state_ = State::kColon;
  // An answer in JSON should not be held back to its end.
  const bool is_usual = key_ == "name" || key_ == "type" || key_ == "id" || is_at_arguments();
  return is_usual || call_.has_begun || evidence_ == Evidence::kMark;
}

bool JsonCallsReader::accept_value(const CallWriter& out) {
  state_ = State::kAfterValue;
  if (key_ == "name" && call_.name.empty()) {
    call_.name = unquoted(json_).value_or("");
    return out.may_call(call_.name) && (evidence_ != Evidence::kNone || out.find_tool(call_.name) != nullptr);
  }
  if (!is_at_arguments()) return true;
  call_.early_arguments = json_ == "null" || json_ == R"("")" ? "{}" : as_json(unquoted(json_).value_or(json_));
  return call_.early_arguments && call_.early_arguments->starts_with('{');
}

bool JsonCallsReader::end_call(CallWriter& out) {
  const Call call = std::exchange(call_, {});
  if (!call.has_begun) {
    const bool is_meant = evidence_ == Evidence::kMark || call.early_arguments || out.find_tool(call.name) != nullptr;
    if (call.name.empty() || !is_meant) return false;
    out.begin_call(call.name);
    out.add_arguments(call.early_arguments.value_or("{}"));
  }
  out.end_call();
  return true;
}

bool JsonCallsReader::is_at_arguments() const {
  return (key_ == "arguments" || key_ == "parameters") && !call_.has_begun && !call_.early_arguments;
}

}  // namespace outrider::reply
