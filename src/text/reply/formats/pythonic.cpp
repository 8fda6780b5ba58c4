#include <utility>

#include "text/reply/call_parser.h"
#include "text/reply/formats.h"
#include "text/reply/json_text.h"
#include "text/reply/python_literal.h"

namespace outrider::reply {
namespace {

constexpr std::string_view kPythonStart = "<|python_start|>";
constexpr std::string_view kPythonEnd = "<|python_end|>";

// Finds where an argument's value ends: at a comma or a closing bracket that is outside its own strings and brackets.
class ValueExtent {
 public:
  // Returns whether it has.
  bool read(Scanner& in, std::string& text) {
    while (!in.is_waiting()) {
      const char c = in.peek();
      if (quote_.empty() && depth_ == 0 && (c == ',' || is_closer(c))) return true;
      const std::size_t size = quote_.empty() ? pass_code(in.rest()) : pass_string(in.rest());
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

  std::size_t pass_string(std::string_view rest) {
    if (rest.front() == '\\') return rest.size() < 2 ? 0 : 2;
    if (rest.starts_with(quote_)) return std::exchange(quote_, {}).size();
    return quote_.starts_with(rest) ? 0 : 1;
  }

  std::string quote_;
  std::size_t depth_ = 0;
};

// [f(a=1, b='x'), g()], which Llama 4 puts between two marks. Each argument is passed on once it is whole.
class PythonicParser final : public CallParser {
 public:
  using CallParser::CallParser;

 private:
  enum class State : std::uint8_t {
    kContent,
    kList,
    kCall,
    kName,
    kArgument,
    kKey,
    kEquals,
    kValue,
    kAfterCall,
    kAfterList,
  };

  bool step() override {
    switch (state_) {
      case State::kContent:
        return read_content();
      case State::kList:
        return in_.skip_space() && expect('[', State::kCall);
      case State::kCall:
        return in_.skip_space() && (end_list() || begin_word(State::kName));
      case State::kName:
        return read_word() && begin_call();
      case State::kArgument:
        return in_.skip_space() && (end_call() || begin_word(State::kKey));
      case State::kKey:
        return read_word() && move_to(word_.empty() ? State::kContent : State::kEquals);
      case State::kEquals:
        return in_.skip_space() && expect('=', State::kValue);
      case State::kValue:
        return extent_.read(in_, value_) && end_argument();
      case State::kAfterCall:
        return in_.skip_space() && (end_list() || expect(',', State::kCall));
      default:
        return read_after_list();
    }
  }

  bool read_content() {
    static const Marks kMarks({kPythonStart, "["});
    const std::string_view mark = content_until(kMarks, "[");
    if (mark.empty()) return false;
    if (mark == kPythonStart) in_.take(kPythonStart.size());
    is_amid_text_ = mark != kPythonStart && out_.has_content();
    has_calls_ = false;
    return move_to(State::kList);
  }

  bool begin_word(State state) {
    word_.clear();
    return move_to(state);
  }

  bool read_word() {
    word_ += in_.take_while(is_name_character);
    return !in_.is_waiting();
  }

  bool begin_call() {
    if (!out_.may_call(word_) || (is_amid_text_ && out_.find_tool(word_) == nullptr)) return move_to(State::kContent);
    out_.begin_call(word_);
    has_arguments_ = false;
    return expect('(', State::kArgument);
  }

  bool end_argument() {
    const std::optional<std::string> json = python_literal_as_json(std::exchange(value_, {}));
    if (!json || (!in_.take_if(',') && in_.peek() != ')')) return move_to(State::kContent);
    out_.add_arguments((std::exchange(has_arguments_, true) ? ", " : "{") + in_quotes(word_) + ": " + *json);
    return move_to(State::kArgument);
  }

  bool end_call() {
    if (!in_.take_if(')')) return false;
    out_.add_arguments(has_arguments_ ? "}" : "{}");
    out_.end_call();
    has_calls_ = true;
    return move_to(State::kAfterCall);
  }

  bool end_list() {
    if (!has_calls_ || !in_.take_if(']')) return false;
    in_.release();
    return move_to(State::kAfterList);
  }

  bool read_after_list() {
    static const Marks kMarks({kPythonEnd});
    in_.skip_space();
    const Outcome outcome = in_.take_one_of(kMarks).outcome;
    if (outcome == Outcome::kYes) in_.release();
    return outcome != Outcome::kNotYet && move_to(State::kContent);
  }

  bool expect(char wanted, State next) { return move_to(in_.take_if(wanted) ? next : State::kContent); }

  bool move_to(State state) {
    state_ = state;
    return true;
  }

  State state_ = State::kContent;
  bool is_amid_text_ = false;  // Then only the request's tools count.
  bool has_calls_ = false;
  bool has_arguments_ = false;
  std::string word_;  // The function's name, and then the latest key.
  std::string value_;
  ValueExtent extent_;
};

}  // namespace

CallFormat pythonic_format() {
  return {.make_parser = make_call_parser<PythonicParser>,
          .marks = {kPythonStart, kPythonEnd},
          // A list prints its items as Python's literals.
          .call_template =
              "[{% for call in calls %}{{ call.name }}({% for key, value in call.arguments | items %}"
              "{{ key }}={{ ([value] | string)[1:-1] }}{{ '' if loop.last else ', ' }}{% endfor %})"
              "{{ '' if loop.last else ', ' }}{% endfor %}]"};
}

}  // namespace outrider::reply
