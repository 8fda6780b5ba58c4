#include <nlohmann/json.hpp>
#include <utility>

#include "text/reply/bare_value_grammar.h"
#include "text/reply/call_grammar.h"
#include "text/reply/call_parser.h"
#include "text/reply/formats.h"
#include "text/reply/json_text.h"

namespace outrider::reply {
namespace {

constexpr std::string_view kFunction = "<function=";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameter = "<parameter=";
constexpr std::string_view kParameterEnd = "</parameter>";
// These two end a value whose closing tag the model forgot.
constexpr std::string_view kNextParameter = "\n<parameter=";
constexpr std::string_view kEndOfCall = "\n</function>\n</tool_call>";

bool is_tag_character(char c) { return c != '>' && c != '<' && c != '\n'; }

// <tool_call><function=f><parameter=a>1</parameter></function></tool_call>, with line breaks around each value. Values
// are bare text, so their types come from the tool's schema.
class Qwen3CoderParser final : public CallParser {
 public:
  using CallParser::CallParser;

 private:
  enum class State : std::uint8_t { kContent, kBetween, kName, kBody, kKey, kValueStart, kValue, kValueEnd };

  bool step() override {
    switch (state_) {
      case State::kContent:
        return read_content();
      case State::kBetween:
        return read_between_calls();
      case State::kName:
        return read_tag(name_) && begin_call();
      case State::kBody:
        return read_body();
      case State::kKey:
        return read_tag(key_) && begin_value();
      case State::kValueStart:
        if (in_.is_waiting()) return false;
        in_.take_if('\n');
        return move_to(State::kValue);
      case State::kValue:
        return read_value();
      default:
        return read_value_end();
    }
  }

  bool read_content() {
    static const Marks kMarks({kToolCallTag, kFunction});
    const std::string_view mark = content_until(kMarks, kFunction);
    if (mark == kToolCallTag) in_.take(kToolCallTag.size());
    has_call_ = false;
    return !mark.empty() && move_to(State::kBetween);
  }

  bool read_between_calls() {
    static const Marks kMarks({kFunction, kToolCallEndTag});
    in_.skip_space();
    const auto [outcome, mark] = in_.take_one_of(kMarks);
    if (mark == kToolCallEndTag && has_call_) in_.release();
    name_.clear();
    return outcome != Outcome::kNotYet && move_to(mark == kFunction ? State::kName : State::kContent);
  }

  bool read_tag(std::string& text) {
    text += in_.take_while(is_tag_character);
    return !in_.is_waiting();
  }

  bool begin_call() {
    if (!in_.take_if('>') || !out_.may_call(name_)) return move_to(State::kContent);
    out_.begin_call(name_);
    const ParameterTypes* tool = out_.find_tool(name_);
    types_ = tool != nullptr ? *tool : ParameterTypes();
    arguments_.clear();
    written_ = 0;
    return move_to(State::kBody);
  }

  static const Marks& body_marks() {
    static const Marks kMarks({kParameter, kFunctionEnd, kToolCallEndTag});
    return kMarks;
  }

  bool read_body() {
    in_.skip_space();
    const auto [outcome, mark] = in_.take_one_of(body_marks());
    if (outcome != Outcome::kYes) return outcome == Outcome::kNo && move_to(State::kContent);
    key_.clear();
    if (mark == kParameter) return move_to(State::kKey);
    if (written_ < arguments_.size()) write_waiting_arguments();
    out_.add_arguments(arguments_.empty() ? "{}" : "}");
    out_.end_call();
    has_call_ = true;
    return move_to(mark == kToolCallEndTag ? State::kContent : State::kBetween);
  }

  bool begin_value() {
    if (!in_.take_if('>')) return move_to(State::kContent);
    is_streamed_ = written_ == arguments_.size() && types_.is_string(key_);
    arguments_.push_back({key_, {}});
    if (is_streamed_) write_next_argument("\"");
    return move_to(State::kValueStart);
  }

  bool read_value() {
    static const Marks kMarks({kParameterEnd, "\n</parameter>", kNextParameter, kEndOfCall});
    const auto [text, mark] = in_.take_until(kMarks);
    add_to_value(text);
    if (mark.empty()) return false;
    closing_ = in_.take(mark.ends_with(kParameterEnd) ? mark.size() : 0);
    return move_to(State::kValueEnd);
  }

  // Nothing is escaped in a value, so a closing tag counts only if another tag of the call follows.
  bool read_value_end() {
    static const Marks kMarks({kParameter, kFunctionEnd, kToolCallEndTag, kParameterEnd});
    closing_ += in_.take_while(is_space);
    const auto [outcome, mark] = kMarks.match(in_.rest());
    if (outcome == Outcome::kNotYet) return false;
    if (outcome == Outcome::kNo) {
      add_to_value(closing_);
      return move_to(State::kValue);
    }
    if (mark == kParameterEnd) {
      const std::size_t kept = closing_.size() - (closing_.ends_with('\n') ? 1 : 0);
      add_to_value(closing_.substr(0, kept));
      closing_.erase(0, kept).append(in_.take(mark.size()));
      return true;
    }
    end_value();
    return move_to(State::kBody);
  }

  void add_to_value(std::string_view text) {
    arguments_.back().text += text;
    if (is_streamed_) out_.add_arguments(escaped(text));
  }

  // A value whose type may hang on a later one waits for the end of the call, and so do all that follow it.
  void end_value() {
    if (is_streamed_) return out_.add_arguments("\"");
    if (written_ + 1 < arguments_.size() || types_.depends_on_others(arguments_.back())) return;
    write_next_argument(types_.json_of({arguments_.back()}).front());
  }

  void write_waiting_arguments() {
    const std::vector<std::string> values = types_.json_of(arguments_);
    while (written_ < values.size()) write_next_argument(values[written_]);
  }

  void write_next_argument(const std::string& json) {
    out_.add_arguments((written_ == 0 ? "{" : ", ") + in_quotes(arguments_[written_].name) + ": " + json);
    ++written_;
  }

  bool move_to(State state) {
    state_ = state;
    return true;
  }

  State state_ = State::kContent;
  bool has_call_ = false;  // Since the opening mark.
  std::string name_;
  std::string key_;
  ParameterTypes types_;
  std::vector<BareArgument> arguments_;
  std::size_t written_ = 0;   // Of them.
  bool is_streamed_ = false;  // The last of them is a string, and passed on as it comes.
  std::string closing_;       // What may be the value's end.
};

Json parameter_grammar(const Json& name, const Json& value) {
  return tag::sequence({tag::text(kParameter), name, tag::text(">\n"), value, tag::text("\n</parameter>\n")});
}

// The parameters come in the schema's order. Those of a schema that combines several are left free.
Json parameters_grammar(const DemandedTool& tool) {
  const Json free_text = tag::text_without({kParameterEnd, kNextParameter, kEndOfCall});
  const Json any_name = tag::regex("[^<>\\n]+");
  if (tool.schema == nullptr) return tag::any_number_of(parameter_grammar(any_name, free_text));
  ToolSchema references(*tool.schema);
  const Json* object = tool.schema;
  while (!object->contains("properties") && references.target_of(*object) != nullptr)
    object = references.target_of(*object);
  for (const char* keyword : {"$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas", "dependencies"}) {
    if (object->contains(keyword)) return parameters_grammar({});
  }
  const auto value_of = [&](const Json& node) {
    ToolSchema schema(*tool.schema);
    return bare_value_grammar(schema, node, free_text);
  };
  const Json& properties = keyword_of(*object, "properties");
  const std::vector<Json>& required = items_of(*object, "required");
  std::vector<Json> parts = {tag::text("")};
  for (const auto& [name, node] : properties.items()) {
    if (node == false || !std::ranges::all_of(name, is_tag_character)) continue;
    const Json parameter = parameter_grammar(tag::text(name), value_of(node));
    parts.push_back(std::ranges::count(required, Json(name)) > 0 ? parameter : tag::optional(parameter));
  }
  const Json& others = keyword_of(*object, "additionalProperties");
  const bool has_patterns = object->contains("patternProperties");
  for (const Json& name : required) {
    if (!name.is_string() || properties.contains(name)) continue;
    parts.push_back(parameter_grammar(tag::text(name.get<std::string>()), has_patterns ? free_text : value_of(others)));
  }
  if (has_patterns || (others.is_null() ? properties.empty() : others != false)) {
    parts.push_back(tag::any_number_of(parameter_grammar(any_name, has_patterns ? free_text : value_of(others))));
  }
  return tag::sequence(std::move(parts));
}

// Qwen3-Coder often leaves out the first mark.
std::optional<Json> qwen3_coder_grammar(const CallDemand& demand) {
  for (const DemandedTool& tool : demand.tools) {
    if (!std::ranges::all_of(tool.name, is_tag_character)) return {};
  }
  const Json function = tag::one_of_tools(demand, [](const DemandedTool& tool) {
    return tag::sequence({tag::text(tool.name + ">\n"), parameters_grammar(tool), tag::text(kFunctionEnd)});
  });
  const Json call = tag::sequence(
      {tag::text("\n<function="), function, tag::text("\n"), tag::mark(kToolCallEndTag, demand.tokenizer)});
  return tag::whole(
      tag::triggered({{std::string(kToolCallTag), call}, {std::string(kFunction), function}}, demand.tokenizer));
}

}  // namespace

CallFormat qwen3_coder_format() {
  return {.make_parser = make_call_parser<Qwen3CoderParser>,
          .marks = {kToolCallTag, kToolCallEndTag},
          .grammar = qwen3_coder_grammar,
          .call_template =
              "{% for call in calls %}<tool_call>\n<function={{ call.name }}>\n"
              "{% for key, value in call.arguments | items %}<parameter={{ key }}>\n"
              "{{ value if value is string else value | tojson }}\n</parameter>\n{% endfor %}"
              "</function>\n</tool_call>{{ '' if loop.last else '\\n' }}{% endfor %}"};
}

}  // namespace outrider::reply
