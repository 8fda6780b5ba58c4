#include <utility>

#include "text/reply/call_parser.h"
#include "text/reply/formats.h"
#include "text/reply/json_text.h"
#include "text/reply/json_value_reader.h"
#include "text/reply/python_literal.h"

namespace outrider::reply {
namespace {

constexpr std::string_view kFunction = "<function=";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameter = "<parameter=";

// Templates print some values as Python does. What fits none of the types stays a string.
std::string typed_json(std::string_view text, JsonTypes types) {
  std::optional<std::string> json = as_json(text);
  if (!json) json = python_literal_as_json(text);
  return json && (type_of_json(*json) & types & ~kStringType).any() ? *json : in_quotes(text);
}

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
    text += in_.take_while([](char c) { return c != '>' && c != '<' && c != '\n'; });
    return !in_.is_waiting();
  }

  bool begin_call() {
    if (!in_.take_if('>') || !out_.may_call(name_)) return move_to(State::kContent);
    out_.begin_call(name_);
    has_arguments_ = false;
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
    out_.add_arguments(has_arguments_ ? "}" : "{}");
    out_.end_call();
    has_call_ = true;
    return move_to(mark == kToolCallEndTag ? State::kContent : State::kBetween);
  }

  bool begin_value() {
    if (!in_.take_if('>')) return move_to(State::kContent);
    const ParameterTypes* tool = out_.find_tool(name_);
    types_ = tool != nullptr && tool->contains(key_) ? tool->at(key_) : JsonTypes();
    const char* separator = std::exchange(has_arguments_, true) ? ", " : "{";
    out_.add_arguments(separator + in_quotes(key_) + (is_string() ? ": \"" : ": "));
    return move_to(State::kValueStart);
  }

  bool read_value() {
    // The last two end a value whose closing tag the model forgot.
    static const Marks kMarks({"</parameter>", "\n</parameter>", "\n<parameter=", "\n</function>\n</tool_call>"});
    const auto [text, mark] = in_.take_until(kMarks);
    add_to_value(text);
    if (mark.empty()) return false;
    closing_ = in_.take(mark.ends_with("</parameter>") ? mark.size() : 0);
    return move_to(State::kValueEnd);
  }

  // Nothing is escaped in a value, so a closing tag counts only if another tag of the call follows.
  bool read_value_end() {
    closing_ += in_.take_while(is_space);
    const Outcome outcome = body_marks().match(in_.rest()).outcome;
    if (outcome == Outcome::kNotYet) return false;
    if (outcome == Outcome::kNo) {
      add_to_value(closing_);
      return move_to(State::kValue);
    }
    out_.add_arguments(is_string() ? "\"" : typed_json(std::exchange(value_, {}), types_));
    return move_to(State::kBody);
  }

  void add_to_value(std::string_view text) {
    if (is_string()) return out_.add_arguments(escaped(text));
    value_ += text;
  }

  bool is_string() const { return (types_ & ~kStringType).none(); }

  bool move_to(State state) {
    state_ = state;
    return true;
  }

  State state_ = State::kContent;
  bool has_call_ = false;  // Since the opening mark.
  bool has_arguments_ = false;
  std::string name_;
  std::string key_;
  JsonTypes types_;
  std::string value_;    // Unless it is a string, which is passed on as it comes.
  std::string closing_;  // What may be the value's end.
};

}  // namespace

CallFormat qwen3_coder_format() { return {make_call_parser<Qwen3CoderParser>, {kToolCallTag, kToolCallEndTag}}; }

}  // namespace outrider::reply
