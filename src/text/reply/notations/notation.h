#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "text/reply/formats.h"
#include "text/reply/frame.h"
#include "text/reply/json_calls.h"

namespace outrider::reply {

// Reads one call's arguments as they arrive, and passes them on as JSON.
class ArgumentsReader {
 public:
  virtual ~ArgumentsReader() = default;

  virtual Outcome read(Scanner& in, CallWriter& out) = 0;
};

// For arguments that stand in braces.
class ObjectReader : public ArgumentsReader {
 public:
  Outcome read(Scanner& in, CallWriter& out) final {
    if (!has_begun_ && !in.skip_space()) return Outcome::kNotYet;
    has_begun_ = has_begun_ || in.peek() == '{';
    return has_begun_ ? read_object(in, out) : Outcome::kNo;
  }

 private:
  virtual Outcome read_object(Scanner& in, CallWriter& out) = 0;

  bool has_begun_ = false;
};

// What is known of a call when its arguments begin.
struct CallStart {
  ParameterTypes types;
  Evidence evidence;
  std::string_view closing;  // The text that follows the arguments of a last call.
};

// One way of writing arguments.
class Notation {
 public:
  virtual ~Notation() = default;

  // Whether it has the function's name too, so that none stands before it.
  virtual bool holds_name() const { return false; }
  virtual bool allows_in_name(char c) const { return is_name_character(c); }

  virtual std::unique_ptr<ArgumentsReader> make_reader(const CallStart& start) const = 0;
  virtual Json grammar(const DemandedTool& tool, std::string_view closing, const FrameGrammar& frames) const = 0;
  // Jinja that writes them for `call`.
  virtual std::string jinja() const = 0;
};

using SharedNotation = std::shared_ptr<const Notation>;

// {"a": 1}
SharedNotation json_arguments();
// {"name": "f", "`key`": {"a": 1}}
SharedNotation json_call(std::string_view key = "arguments");
// Within a string. LFM2's templates escape none.
enum class Quotes : std::uint8_t { kEscaped, kRaw };
// a=1, b='x'), with the parenthesis that ends them.
SharedNotation python_arguments(Quotes quotes);
// {a:1,b:"x"}, with `quote` on both sides of a string, in which nothing is escaped.
SharedNotation gemma_arguments(std::string_view quote);
// Each has a frame around its name and its bare text. A line break on both sides of the text is no part of it. Types
// come from the tool's schema, unless a `json_middle` stands for the frame's middle before all but strings.
SharedNotation tagged_arguments(Frame parameter, std::string_view json_middle = {});

}  // namespace outrider::reply
