#include "text/reply/call_parser.h"
#include "text/reply/formats.h"
#include "text/reply/json_calls.h"

namespace outrider::reply {
namespace {

constexpr std::string_view kOpen = "<tool_call>";
constexpr std::string_view kClose = "</tool_call>";

// <tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>
class HermesParser final : public CallParser {
 public:
  using CallParser::CallParser;

 private:
  enum class State : std::uint8_t { kContent, kCall, kAfterCall };

  bool step() override {
    if (state_ == State::kContent) return read_content();
    return state_ == State::kCall ? read_call() : read_after_call();
  }

  bool read_content() {
    static const Marks kMarks({kOpen});
    if (content_until(kMarks).empty()) return false;
    in_.take(kOpen.size());
    return expect_call();
  }

  bool expect_call() {
    calls_ = JsonCallsReader();
    state_ = State::kCall;
    return true;
  }

  bool read_call() {
    const Outcome outcome = calls_.read(in_, out_);
    if (outcome == Outcome::kNotYet) return false;
    state_ = outcome == Outcome::kYes ? State::kAfterCall : State::kContent;
    return true;
  }

  // Models sometimes leave the closing mark out, or put several calls before it.
  bool read_after_call() {
    static const Marks kMarks({kClose});
    in_.skip_space();
    if (in_.peek() == '{') return expect_call();
    const Outcome outcome = in_.take_one_of(kMarks).outcome;
    if (outcome == Outcome::kNotYet) return false;
    if (outcome == Outcome::kYes) in_.release();
    state_ = State::kContent;
    return true;
  }

  State state_ = State::kContent;
  JsonCallsReader calls_;
};

}  // namespace

CallFormat hermes_format() { return {make_call_parser<HermesParser>, {kOpen, kClose}}; }

}  // namespace outrider::reply
