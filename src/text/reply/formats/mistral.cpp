#include <nlohmann/json.hpp>
#include <optional>

#include "text/reply/call_grammar.h"
#include "text/reply/call_loop.h"
#include "text/reply/formats.h"
#include "text/reply/named_call.h"

namespace outrider::reply {
namespace {

constexpr std::string_view kCalls = "[TOOL_CALLS]";
constexpr std::string_view kId = "[CALL_ID]";
constexpr std::string_view kArgs = "[ARGS]";

// [TOOL_CALLS][{"name": "f", "arguments": {"a": 1}}], or for each call [TOOL_CALLS]f[CALL_ID]id[ARGS]{"a": 1}, where
// the id and [ARGS] are optional.
class MistralParser final : public CallLoop {
 public:
  using CallLoop::CallLoop;

 private:
  bool find_call() override {
    static const Marks kMarks({kCalls});
    is_list_.reset();
    list_ = JsonCallsReader();
    named_ = {};
    return take_content_and(kMarks);
  }

  Outcome read_call() override {
    static const Marks kSeparators({kId, kArgs});
    if (!is_list_.has_value()) {
      if (!in_.skip_space()) return Outcome::kNotYet;
      is_list_ = in_.peek() == '[' || in_.peek() == '{';
    }
    return *is_list_ ? list_.read(in_, out_) : named_.read(in_, out_, kSeparators, kId);
  }

  std::optional<bool> is_list_;
  JsonCallsReader list_;
  NamedCallReader named_;
};

std::optional<Json> mistral_grammar(const CallDemand& demand) {
  const Json id = tag::regex("[a-zA-Z0-9]{9}");
  const Json id_member = tag::sequence({tag::text(R"(, "id": ")"), id, tag::text("\"")});
  const Json item = tag::sequence({tag::open_json_call(demand, "arguments"), tag::optional(id_member), tag::text("}")});
  const Json list = tag::sequence({tag::optional(tag::text(" ")), tag::text("["), item,
                                   tag::any_number_of(tag::sequence({tag::text(", "), item})), tag::text("]")});
  const Json named = tag::one_of_tools(demand, [&](const DemandedTool& tool) {
    return tag::sequence({tag::text(tool.name), tag::optional(tag::sequence({tag::mark(kId, demand.tokenizer), id})),
                          tag::optional(tag::mark(kArgs, demand.tokenizer)), tag::json_arguments(tool)});
  });
  const Json calls = tag::has_bare_names(demand) ? tag::one_of({list, named}) : list;
  return tag::whole(tag::triggered({{std::string(kCalls), calls}}, demand.tokenizer));
}

}  // namespace

CallFormat mistral_format() {
  return {.make_parser = make_call_parser<MistralParser>,
          .marks = {kCalls, kId, kArgs},
          .opening = kCalls,
          .has_short_ids = true,
          .grammar = mistral_grammar,
          .call_template = "[TOOL_CALLS]{{ calls | tojson }}"};
}

}  // namespace outrider::reply
