#include <nlohmann/json.hpp>

#include "text/reply/call_grammar.h"
#include "text/reply/call_loop.h"
#include "text/reply/formats.h"
#include "text/reply/json_calls.h"

namespace outrider::reply {
namespace {

constexpr std::string_view kWord = "functools[";
constexpr std::string_view kPhiOpen = "<|tool_call|>";
constexpr std::string_view kPhiClose = "<|/tool_call|>";

// functools[{"name": "f", "arguments": {"a": 1}}], or that list between the two marks of the model's own tokenizer.
class Phi4MiniParser final : public CallLoop {
 public:
  using CallLoop::CallLoop;

 private:
  bool find_call() override {
    static const Marks kMarks({kWord, kPhiOpen});
    const std::string_view mark = content_until(kMarks, kWord);
    in_.take(mark == kWord ? mark.size() - 1 : mark.size());  // The bracket is the list's.
    calls_ = JsonCallsReader();
    return !mark.empty();
  }

  Outcome read_call() override { return calls_.read(in_, out_); }

  Outcome read_after_call() override {
    static const Marks kMarks({kPhiClose});
    return drop_all_of(kMarks);
  }

  JsonCallsReader calls_;
};

std::optional<Json> phi4_mini_grammar(const CallDemand& demand) {
  const Json item = tag::sequence({tag::open_json_call(demand, "arguments"), tag::text("}")});
  const Json items = tag::sequence({item, tag::any_number_of(tag::sequence({tag::text(", "), item})), tag::text("]")});
  const Json marked = tag::sequence({tag::text("["), items, tag::mark(kPhiClose, demand.tokenizer)});
  return tag::whole(tag::triggered({{std::string(kWord), items}, {std::string(kPhiOpen), marked}}, demand.tokenizer));
}

}  // namespace

CallFormat phi4_mini_json_format() {
  return {.make_parser = make_call_parser<Phi4MiniParser>,
          .marks = {kPhiOpen, kPhiClose},
          .grammar = phi4_mini_grammar,
          .call_template = "functools{{ calls | tojson }}"};
}

}  // namespace outrider::reply
