#include "text/reply/call_loop.h"
#include "text/reply/formats.h"
#include "text/reply/json_calls.h"

namespace outrider::reply {
namespace {

constexpr std::string_view kOpen = "<tool_call>";
constexpr std::string_view kClose = "</tool_call>";

// <tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>
class HermesParser final : public CallLoop {
 public:
  using CallLoop::CallLoop;

 private:
  bool find_call() override {
    static const Marks kMarks({kOpen});
    calls_ = JsonCallsReader();
    return take_content_and(kMarks);
  }

  Outcome read_call() override { return calls_.read(in_, out_); }

  // Models sometimes leave the closing mark out, or put several calls before it.
  Outcome read_after_call() override {
    static const Marks kMarks({kClose});
    calls_ = JsonCallsReader();
    if (in_.skip_space() && in_.peek() == '{') return Outcome::kYes;
    return drop_one_of(kMarks) == Outcome::kNotYet ? Outcome::kNotYet : Outcome::kNo;
  }

  JsonCallsReader calls_;
};

}  // namespace

CallFormat hermes_format() { return {make_call_parser<HermesParser>, {kOpen, kClose}}; }

}  // namespace outrider::reply
