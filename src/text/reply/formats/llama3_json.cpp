#include <nlohmann/json.hpp>

#include "text/reply/call_grammar.h"
#include "text/reply/call_loop.h"
#include "text/reply/formats.h"
#include "text/reply/json_calls.h"
#include "text/reply/json_text.h"

namespace outrider::reply {
namespace {

constexpr std::string_view kTag = "<|python_tag|>";

// <|python_tag|>{"name": "f", "parameters": {"a": 1}}; {"name": "g", "parameters": {}}, where the tag is optional.
class Llama3JsonParser final : public CallLoop {
 public:
  using CallLoop::CallLoop;

 private:
  bool find_call() override {
    static const Marks kMarks({kTag, "{"});
    const std::string_view mark = content_until(kMarks, "{");
    if (mark == kTag) in_.take(kTag.size());
    const Evidence without_tag = out_.has_content() ? Evidence::kNone : Evidence::kPosition;
    calls_ = JsonCallsReader(mark == kTag ? Evidence::kMark : without_tag);
    return !mark.empty();
  }

  Outcome read_call() override { return calls_.read(in_, out_); }

  Outcome read_after_call() override {
    static const Marks kSeparators({";", ","});
    if (drop_all_of(kSeparators) == Outcome::kNotYet) return Outcome::kNotYet;
    calls_ = JsonCallsReader(Evidence::kPosition);
    return in_.peek() == '{' ? Outcome::kYes : Outcome::kNo;
  }

  JsonCallsReader calls_;
};

// Without the tag, only a tool's name tells a call from an answer in JSON.
std::optional<Json> llama3_json_grammar(const CallDemand& demand) {
  std::vector<std::pair<std::string, Json>> triggers;
  triggers.emplace_back(kTag, tag::sequence({tag::open_json_call(demand, "parameters"), tag::text("}")}));
  for (const DemandedTool& tool : demand.tools) {
    const Json rest = tag::sequence({tag::text(R"(, "parameters": )"), tag::json_arguments(tool), tag::text("}")});
    for (const char* begin : {R"({"name": )", R"({"type": "function", "name": )"}) {
      triggers.emplace_back(begin + in_quotes(tool.name), rest);
    }
  }
  return tag::whole(tag::triggered(std::move(triggers), demand.tokenizer));
}

}  // namespace

CallFormat llama3_json_format() {
  return {.make_parser = make_call_parser<Llama3JsonParser>,
          .marks = {kTag},
          .opening = kTag,
          .grammar = llama3_json_grammar,
          .call_template =
              "{% for call in calls %}{{ {'name': call.name, 'parameters': call.arguments} | tojson }}"
              "{{ '' if loop.last else '; ' }}{% endfor %}"};
}

}  // namespace outrider::reply
