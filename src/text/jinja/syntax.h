#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "text/jinja/operators.h"
#include "text/jinja/value.h"

// The syntax tree.
namespace outrider::jinja {

struct Expression {
  // Beside each kind, its operands.
  enum class Kind : std::uint8_t {
    kConstant,
    kVariable,
    kList,         // items...
    kTuple,        // items...
    kDict,         // key, value, key, value...
    kAttribute,    // object
    kItem,         // object, key
    kSlice,        // object, start, stop, step
    kCall,         // function, arguments...
    kFilter,       // subject, arguments...
    kTest,         // subject, arguments...
    kNot,          // operand
    kNegate,       // operand
    kAnd,          // left, right
    kOr,           // left, right
    kBinary,       // left, right
    kComparison,   // first, kComparedTo...
    kConditional,  // condition, then, otherwise
    // These stand only among another expression's operands.
    kComparedTo,      // right
    kKeyword,         // value
    kSpread,          // iterable
    kSpreadKeywords,  // dict
  };

  const std::string& name() const { return value.string(); }

  Kind kind;
  int line;
  Value value;  // The constant, or the name of the variable, attribute, filter, test or keyword.
  std::vector<Expression> operands;
  BinaryOperator apply = nullptr;  // For kBinary and kComparedTo.
  int height = 1;
};

struct Statement;
using Body = std::vector<Statement>;

struct Text {
  std::string text;
};

struct Print {
  Expression value;
};

struct If {
  struct Branch {
    Expression condition;
    Body body;
  };
  std::vector<Branch> branches;
  Body otherwise;
};

// A target is a variable, a namespace's attribute, or a tuple of targets.
struct Set {
  Expression target;
  Expression value;
};

struct For {
  Expression target;
  Expression iterable;
  std::optional<Expression> condition;
  bool recursive = false;
  Body body;
  Body otherwise;
};

// A `set` block or, without a target, a `filter` block. `value` finds the body's text in the variable kVariable.
struct Capture {
  static constexpr const char* kVariable = "<body>";

  std::optional<Expression> target;
  Expression value;
  Body body;
};

// A body with a scope of its own: `with`, `block` or `generation`.
struct With {
  std::vector<Set> assignments;
  Body body;
};

struct Macro {
  struct Parameter {
    Value name;
    std::optional<Expression> fallback;
  };

  Value name;
  std::vector<Parameter> parameters;
  Body body;
  // A macro accepts these only if its body mentions them.
  bool takes_varargs = false;
  bool takes_kwargs = false;
  bool takes_caller = false;
};

struct CallBlock {
  Expression call;
  Macro caller;
};

enum class Jump : std::uint8_t { kNone, kBreak, kContinue };

struct Statement {
  int line;
  std::variant<Text, Print, If, Set, For, Capture, With, Macro, CallBlock, Jump> node;
};

// These visit every node at any depth, parents first.
void for_each_statement(const Body& body, const std::function<void(const Statement&)>& visit);
void for_each_expression(const Body& body, const std::function<void(const Expression&)>& visit);

}  // namespace outrider::jinja
