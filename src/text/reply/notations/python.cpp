#include <algorithm>
#include <utility>

#include "text/reply/call_grammar.h"
#include "text/reply/json_text.h"
#include "text/reply/notations/literal_grammar.h"
#include "text/reply/notations/notation.h"
#include "text/reply/python_literal.h"

namespace outrider::reply {
namespace {

// Whether the text that follows a quote shows that an argument has ended there: next is another argument, another call,
// or the end of their list.
Outcome follows_argument(std::string_view text) {
  constexpr std::size_t kFarthest = 256;
  std::string_view rest = text.substr(0, kFarthest);
  const auto take = [&](char wanted) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \n\t\r"), rest.size()));
    const bool is_next = rest.starts_with(wanted);
    if (is_next) rest.remove_prefix(1);
    return is_next;
  };
  const auto take_name_and = [&](char wanted) {
    const auto size = std::ranges::find_if_not(rest, is_name_character) - rest.begin();
    rest.remove_prefix(size);
    return size > 0 && take(wanted);
  };
  const bool has_comma = take(',');
  const bool fits =
      take(')') ? take(']') || (take(',') && (take(']') || take_name_and('('))) : has_comma && take_name_and('=');
  if (fits) return Outcome::kYes;
  return rest.empty() && text.size() < kFarthest ? Outcome::kNotYet : Outcome::kNo;
}

// Finds where an argument's value ends: at a comma or a closing bracket that is outside its own strings and brackets.
class ValueExtent {
 public:
  explicit ValueExtent(Quotes quotes) : quotes_(quotes) {}

  // Returns whether it has.
  bool read(Scanner& in, std::string& text) {
    while (!in.is_waiting()) {
      const char c = in.peek();
      if (quote_.empty() && depth_ == 0 && (c == ',' || is_closer(c))) return true;
      const std::size_t size = quote_.empty() ? pass_code(in.rest()) : pass_string(in.rest(), text);
      if (size == 0) break;
      text += in.take(size);
    }
    return false;
  }

 private:
  static bool is_closer(char c) { return c == ')' || c == ']' || c == '}'; }

  // These return how many bytes they have passed, which is none if that depends on what is still to come.
  std::size_t pass_code(std::string_view rest) {
    const char c = rest.front();
    if (c == '(' || c == '[' || c == '{') ++depth_;
    if (is_closer(c)) --depth_;
    if (c != '\'' && c != '"') return 1;
    const std::string triple(3, c);
    if (rest.size() < triple.size() && triple.starts_with(rest)) return 0;
    quote_ = triple.substr(0, rest.starts_with(triple) ? 3 : 1);
    return quote_.size();
  }

  // A raw quote that cannot be the string's end gets a backslash here.
  std::size_t pass_string(std::string_view rest, std::string& text) {
    if (rest.front() == '\\') return rest.size() < 2 ? 0 : 2;
    if (!rest.starts_with(quote_)) return quote_.starts_with(rest) ? 0 : 1;
    const Outcome is_end =
        quotes_ == Quotes::kRaw && depth_ == 0 && quote_.size() == 1 ? follows_argument(rest.substr(1)) : Outcome::kYes;
    if (is_end == Outcome::kYes) return std::exchange(quote_, {}).size();
    if (is_end == Outcome::kNotYet) return 0;
    text += '\\';
    return 1;
  }

  Quotes quotes_;
  std::string quote_;
  std::size_t depth_ = 0;
};

// Each argument is passed on once it is whole.
class PythonReader final : public ArgumentsReader {
 public:
  explicit PythonReader(Quotes quotes) : extent_(quotes) {}

  Outcome read(Scanner& in, CallWriter& out) override {
    Outcome outcome = Outcome::kYes;
    while (outcome == Outcome::kYes && state_ != State::kDone) outcome = step(in, out);
    return outcome;
  }

 private:
  enum class State : std::uint8_t { kArgument, kKey, kEquals, kValue, kDone };

  Outcome step(Scanner& in, CallWriter& out) {
    switch (state_) {
      case State::kArgument:
        if (!in.skip_space()) return Outcome::kNotYet;
        if (!in.take_if(')')) return move_to(State::kKey);
        out.add_arguments(has_arguments_ ? "}" : "{}");
        return move_to(State::kDone);
      case State::kKey:
        key_ += in.take_while(is_name_character);
        if (in.is_waiting()) return Outcome::kNotYet;
        return key_.empty() ? Outcome::kNo : move_to(State::kEquals);
      case State::kEquals:
        if (const Outcome outcome = take_word(in, "="); outcome != Outcome::kYes) return outcome;
        return move_to(State::kValue);
      default:
        return extent_.read(in, value_) ? end_argument(in, out) : Outcome::kNotYet;
    }
  }

  Outcome end_argument(Scanner& in, CallWriter& out) {
    const std::optional<std::string> json = python_literal_as_json(std::exchange(value_, {}));
    if (!json || (!in.take_if(',') && in.peek() != ')')) return Outcome::kNo;
    out.add_arguments((std::exchange(has_arguments_, true) ? ", " : "{") + in_quotes(key_) + ": " + *json);
    key_.clear();
    return move_to(State::kArgument);
  }

  Outcome move_to(State state) {
    state_ = state;
    return Outcome::kYes;
  }

  State state_ = State::kArgument;
  bool has_arguments_ = false;
  std::string key_;
  std::string value_;
  ValueExtent extent_;
};

// A string that its schema restricts has no escapes here. JSON's spelling of the argument has them.
class PythonGrammar final : public LiteralGrammar {
 public:
  explicit PythonGrammar(const Json& root) : LiteralGrammar(root, tag::text_without({"'", "\"", "\\"})) {}

 private:
  std::string_view free_rules() const override {
    return R"(string ::= "'" ([^'\\] | escape)* "'" | "\"" ([^"\\] | escape)* "\""
escape ::= "\\" ([^xuU] | "x" [0-9a-f]{2} | "u" [0-9a-f]{4})
key ::= string
)";
  }

  Json any_string() override {
    return {{"type", "grammar"}, {"grammar", std::string("root ::= string\n").append(free_rules())}};
  }

  Json string_of(Json characters) override {
    const auto within = [&](const char* quote) {
      return tag::sequence({tag::text(quote), characters, tag::text(quote)});
    };
    return tag::one_of({within("'"), within("\"")});
  }

  Json constant(const Json& value) override {
    const bool needs_escapes =
        value.is_string() && value.get<std::string>().find_first_of("'\"\\") != std::string::npos;
    return needs_escapes ? tag::text(value.dump()) : LiteralGrammar::constant(value);
  }

  Json key_of(const Member& member) override { return member.name ? constant(*member.name) : any_string(); }
};

class PythonArguments final : public Notation {
 public:
  explicit PythonArguments(Quotes quotes) : quotes_(quotes) {}

 private:
  std::unique_ptr<ArgumentsReader> make_reader(const CallStart& /*start*/) const override {
    return std::make_unique<PythonReader>(quotes_);
  }

  // Models write a value as JSON or as Python does.
  Json grammar(const DemandedTool& tool, std::string_view /*closing*/, const FrameGrammar& /*frames*/) const override {
    const Json& root = schema_of(tool);
    ToolSchema schema(root);
    std::vector<Member> members = members_of(schema, root);
    std::erase_if(members, [](const Member& member) {
      return member.name && !std::ranges::all_of(*member.name, is_name_character);
    });
    const Json arguments = LiteralGrammar::listed(members, [&](const Member& member) {
      const Json& node = *member.schema;
      std::vector<Json> spellings;
      if (node.is_object()) spellings.push_back(tag::json_fitting(standing_alone(node, root)));
      if (!node.contains("x-grammar")) spellings.push_back(PythonGrammar(root).of(node));
      return tag::sequence({member.name ? tag::text(*member.name) : tag::regex("[a-zA-Z0-9_]+"), tag::text("="),
                            tag::one_of(std::move(spellings))});
    });
    return tag::sequence({arguments, tag::text(")")});
  }

  // A list prints its items as Python's literals.
  std::string jinja() const override {
    return "{% for key, value in call.arguments | items %}{{ key }}={{ ([value] | string)[1:-1] }}"
           "{{ '' if loop.last else ', ' }}{% endfor %})";
  }

  Quotes quotes_;
};

}  // namespace

SharedNotation python_arguments(Quotes quotes) { return std::make_shared<PythonArguments>(quotes); }

}  // namespace outrider::reply
