#include <nlohmann/json.hpp>

#include "text/reply/call_grammar.h"
#include "text/reply/call_loop.h"
#include "text/reply/formats.h"
#include "text/reply/json_calls.h"

namespace outrider::reply {
namespace {

// <tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>
class HermesParser final : public CallLoop {
 public:
  using CallLoop::CallLoop;

 private:
  bool find_call() override {
    static const Marks kMarks({kToolCallTag});
    calls_ = JsonCallsReader();
    return take_content_and(kMarks);
  }

  Outcome read_call() override { return calls_.read(in_, out_); }

  // Models sometimes leave the closing mark out, or put several calls before it.
  Outcome read_after_call() override {
    static const Marks kMarks({kToolCallEndTag});
    calls_ = JsonCallsReader();
    if (in_.skip_space() && in_.peek() == '{') return Outcome::kYes;
    return drop_one_of(kMarks) == Outcome::kNotYet ? Outcome::kNotYet : Outcome::kNo;
  }

  JsonCallsReader calls_;
};

std::optional<Json> hermes_grammar(const CallDemand& demand) {
  const Json call = tag::sequence({tag::text("\n"), tag::open_json_call(demand, "arguments"), tag::text("}\n"),
                                   tag::mark(kToolCallEndTag, demand.tokenizer)});
  return tag::whole(tag::triggered({{std::string(kToolCallTag), call}}, demand.tokenizer));
}

}  // namespace

CallFormat hermes_format() {
  return {.make_parser = make_call_parser<HermesParser>,
          .marks = {kToolCallTag, kToolCallEndTag},
          .grammar = hermes_grammar};
}

}  // namespace outrider::reply
