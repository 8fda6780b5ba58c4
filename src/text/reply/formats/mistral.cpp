#include "text/reply/call_parser.h"
#include "text/reply/formats.h"
#include "text/reply/json_calls.h"

namespace outrider::reply {
namespace {

constexpr std::string_view kCalls = "[TOOL_CALLS]";
constexpr std::string_view kId = "[CALL_ID]";
constexpr std::string_view kArgs = "[ARGS]";

// [TOOL_CALLS][{"name": "f", "arguments": {"a": 1}}], or for each call [TOOL_CALLS]f[CALL_ID]id[ARGS]{"a": 1}, where
// the id and [ARGS] are optional.
class MistralParser final : public CallParser {
 public:
  using CallParser::CallParser;

 private:
  enum class State : std::uint8_t { kContent, kStart, kList, kName, kId, kAfterName, kArguments };

  bool step() override {
    switch (state_) {
      case State::kContent:
        return read_content();
      case State::kStart:
        return in_.skip_space() && move_to(in_.peek() == '[' || in_.peek() == '{' ? State::kList : State::kName);
      case State::kList:
        return list_.read(in_, out_) != Outcome::kNotYet && move_to(State::kContent);
      case State::kName:
        name_ += in_.take_while(is_name_character);
        return !in_.is_waiting() && move_to(out_.may_call(name_) ? State::kAfterName : State::kContent);
      case State::kId:
        in_.take_while(is_name_character);
        return !in_.is_waiting() && move_to(State::kAfterName);
      case State::kAfterName:
        return read_after_name();
      default:
        return read_arguments();
    }
  }

  bool read_content() {
    static const Marks kMarks({kCalls});
    if (content_until(kMarks).empty()) return false;
    in_.take(kCalls.size());
    list_ = JsonCallsReader();
    arguments_ = {};
    name_.clear();
    return move_to(State::kStart);
  }

  bool read_after_name() {
    static const Marks kMarks({kId, kArgs});
    in_.skip_space();
    if (in_.peek() == '{') {
      out_.begin_call(name_);
      return move_to(State::kArguments);
    }
    const auto [outcome, mark] = in_.take_one_of(kMarks);
    if (outcome == Outcome::kNo) state_ = State::kContent;
    if (mark == kId) state_ = State::kId;
    return outcome != Outcome::kNotYet;
  }

  bool read_arguments() {
    const Outcome outcome = arguments_.read(in_, out_);
    if (outcome == Outcome::kYes) out_.end_call();
    return outcome != Outcome::kNotYet && move_to(State::kContent);
  }

  bool move_to(State state) {
    state_ = state;
    return true;
  }

  State state_ = State::kContent;
  std::string name_;
  JsonCallsReader list_;
  JsonArgumentsReader arguments_;
};

}  // namespace

CallFormat mistral_format() {
  return {.make_parser = make_call_parser<MistralParser>, .marks = {kCalls, kId, kArgs}, .has_short_ids = true};
}

}  // namespace outrider::reply
