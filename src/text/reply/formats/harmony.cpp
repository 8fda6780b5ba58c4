#include <nlohmann/json.hpp>

#include "text/reply/call_grammar.h"
#include "text/reply/call_loop.h"
#include "text/reply/channels.h"
#include "text/reply/formats.h"
#include "text/reply/named_call.h"

namespace outrider::reply {
namespace {

// <|channel|>commentary to=functions.f<|message|>{"a": 1}, which is how the parser of channels passes on a call,
// however the model has spelled its header.
class HarmonyCallParser final : public CallLoop {
 public:
  using CallLoop::CallLoop;

 private:
  bool find_call() override {
    static const Marks kMarks({harmony::kPassedCallBegin});
    call_ = {};
    return take_content_and(kMarks);
  }

  Outcome read_call() override {
    static const Marks kSeparators({harmony::kMessage});
    return call_.read(in_, out_, kSeparators);
  }

  NamedCallReader call_;
};

std::string header_of(std::string_view name) {
  return std::string(harmony::kCallBegin).append(name).append(" <|constrain|>json").append(harmony::kMessage);
}

// The recipient comes after the channel as the model writes it, and before it as the template does. Then the channel is
// not analysis, or a thinking budget would take the arguments for reasoning.
Json harmony_call(const CallDemand& demand) {
  const auto mark = [&](std::string_view text) { return tag::mark(text, demand.tokenizer); };
  const Json channel =
      tag::sequence({mark(harmony::kChannel), tag::one_of({tag::text("commentary"), tag::text("analysis")})});
  const Json constraint = tag::sequence({tag::optional(tag::text(" ")), mark(harmony::kConstrain), tag::text("json")});
  const Json type = tag::optional(tag::one_of({constraint, tag::text(" json")}));
  const Json calls = tag::one_of_tools(demand, [&](const DemandedTool& tool) {
    const Json recipient = tag::text(" to=functions." + tool.name);
    const Json header = tag::one_of({tag::sequence({channel, recipient}),
                                     tag::sequence({recipient, mark(harmony::kChannel), tag::text("commentary")})});
    return tag::sequence({header, type, mark(harmony::kMessage), tag::json_arguments(tool)});
  });
  return tag::sequence({calls, tag::optional(mark(harmony::kCall))});
}

// Messages of reasoning or commentary, and then a call or the answer.
std::optional<Json> harmony_grammar(const CallDemand& demand) {
  using namespace harmony;
  if (!tag::has_bare_names(demand)) return {};
  const auto mark = [&](std::string_view text) { return tag::mark(text, demand.tokenizer); };
  const Json text = tag::text_without_marks({kStart, kChannel, kEnd, kCall, kReturn}, demand.tokenizer);
  const auto message = [&](std::string_view channel) {
    return tag::sequence({mark(kChannel), tag::text(channel), mark(kMessage), text});
  };
  const Json next = tag::sequence({mark(kEnd), mark(kStart), tag::text("assistant")});
  const Json answer = tag::sequence({message("final"), tag::optional(mark(kReturn))});
  const Json messages = tag::sequence(
      {tag::any_number_of(tag::sequence({tag::one_of({message("analysis"), message("commentary")}), next})),
       tag::one_of({harmony_call(demand), answer})});
  if (!demand.is_in_message) return tag::whole(messages);
  return tag::whole(
      tag::sequence({text, tag::optional(tag::one_of({tag::sequence({next, messages}), mark(kReturn)}))}));
}

}  // namespace

CallFormat harmony_call_format() {
  return {.make_parser = make_call_parser<HarmonyCallParser>,
          .header_of = header_of,
          .grammar = harmony_grammar,
          .call_template =
              "{% for call in calls %}<|channel|>commentary to=functions.{{ call.name }} <|constrain|>json"
              "<|message|>{{ call.arguments | tojson }}<|call|>{{ '' if loop.last else '<|start|>assistant' }}{% "
              "endfor %}"};
}

}  // namespace outrider::reply
