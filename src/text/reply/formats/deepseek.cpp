#include <nlohmann/json.hpp>

#include "text/reply/call_grammar.h"
#include "text/reply/call_loop.h"
#include "text/reply/formats.h"
#include "text/reply/named_call.h"

namespace outrider::reply {
namespace {

constexpr std::string_view kCallsBegin = "<｜tool▁calls▁begin｜>";
constexpr std::string_view kCallsEnd = "<｜tool▁calls▁end｜>";
constexpr std::string_view kCallBegin = "<｜tool▁call▁begin｜>";
constexpr std::string_view kCallEnd = "<｜tool▁call▁end｜>";
constexpr std::string_view kSeparator = "<｜tool▁sep｜>";

// What stands around one call's name and arguments.
struct Frame {
  std::string_view before_name;
  std::string_view before_arguments;
  std::string_view after_arguments;
};

constexpr Frame kV3{"<｜tool▁call▁begin｜>function<｜tool▁sep｜>", "```json", "```<｜tool▁call▁end｜>"};
constexpr Frame kV31{kCallBegin, kSeparator, kCallEnd};

// Calls in their frames, all of them between two more marks.
template <const Frame& kFrame>
class DeepSeekParser final : public CallLoop {
 public:
  using CallLoop::CallLoop;

 private:
  bool find_call() override {
    static const Marks kMarks({kCallsBegin, kFrame.before_name});
    const std::string_view mark = content_until(kMarks);
    in_.take(mark.size());
    is_in_frame_ = mark == kFrame.before_name;
    call_ = {};
    return !mark.empty();
  }

  Outcome read_call() override {
    static const Marks kOpening({kFrame.before_name});
    static const Marks kSeparators({kFrame.before_arguments});
    if (!is_in_frame_) {
      in_.skip_space();
      if (const Outcome outcome = in_.take_one_of(kOpening).outcome; outcome != Outcome::kYes) return outcome;
      is_in_frame_ = true;
    }
    return call_.read(in_, out_, kSeparators);
  }

  Outcome read_after_call() override {
    static const Marks kMarks({kFrame.after_arguments, kCallEnd, kCallsEnd});
    return drop_all_of(kMarks);
  }

  bool is_in_frame_ = false;
  NamedCallReader call_;
};

template <const Frame& kFrame>
std::optional<Json> deepseek_grammar(const CallDemand& demand) {
  if (!tag::has_bare_names(demand)) return {};
  const Json separator = tag::mark(kSeparator, demand.tokenizer);
  const Json calls = tag::one_of_tools(demand, [&](const DemandedTool& tool) {
    if (&kFrame == &kV31) return tag::sequence({tag::text(tool.name), separator, tag::json_arguments(tool)});
    return tag::sequence({tag::text("function"), separator, tag::text(tool.name + "\n```json\n"),
                          tag::json_arguments(tool), tag::text("\n```")});
  });
  const Json call = tag::sequence({calls, tag::mark(kCallEnd, demand.tokenizer)});
  return tag::whole(tag::triggered({{std::string(kCallBegin), call}}, demand.tokenizer));
}

template <const Frame& kFrame>
CallFormat format_with(std::string_view call_template) {
  return {.make_parser = make_call_parser<DeepSeekParser<kFrame>>,
          .marks = {kCallsBegin, kCallsEnd, kCallBegin, kCallEnd, kSeparator},
          .grammar = deepseek_grammar<kFrame>,
          .call_template = call_template};
}

}  // namespace

CallFormat deepseek_v3_format() {
  return format_with<kV3>(
      "<｜tool▁calls▁begin｜>{% for call in calls %}<｜tool▁call▁begin｜>function<｜tool▁sep｜>{{ call.name }}\n"
      "```json\n{{ call.arguments | tojson }}\n```<｜tool▁call▁end｜>{% endfor %}<｜tool▁calls▁end｜>");
}

CallFormat deepseek_v31_format() {
  return format_with<kV31>(
      "<｜tool▁calls▁begin｜>{% for call in calls %}<｜tool▁call▁begin｜>{{ call.name }}<｜tool▁sep｜>"
      "{{ call.arguments | tojson }}<｜tool▁call▁end｜>{% endfor %}<｜tool▁calls▁end｜>");
}

}  // namespace outrider::reply
