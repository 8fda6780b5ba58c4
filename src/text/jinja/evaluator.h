#pragma once

#include <memory>
#include <utility>

#include "text/jinja/arguments.h"
#include "text/jinja/syntax.h"
#include "text/jinja/value.h"

namespace outrider::jinja {

// The variables of one block. Assignments never reach the parent.
class Scope {
 public:
  explicit Scope(const Scope* parent) : parent_(parent) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  Dict& variables() { return variables_; }
  Value look_up(const std::string& name) const;

  // For a macro defined here, which a namespace may keep for longer than the scope lasts.
  std::weak_ptr<const Scope*> handle();

 private:
  const Scope* parent_;
  Dict variables_;
  std::shared_ptr<const Scope*> handle_;
};

// Gives expressions their values.
class Evaluator {
 public:
  Value evaluate(const Expression& expression, const Scope& scope);
  // `caller` is the body of a `call` block, or null.
  Value call(const Expression& call, const Scope& scope, const Value* caller);
  void assign(const Expression& target, const Value& value, Scope& scope);

  // After an exception, the line that it came from.
  int line() const { return line_; }
  void set_line(int line) { line_ = line; }

 private:
  Value dispatch(const Expression& expression, const Scope& scope);
  Value evaluate_collection(const Expression& expression, const Scope& scope);
  Value evaluate_operation(const Expression& expression, const Scope& scope);
  Value evaluate_logic(const Expression& expression, const Scope& scope);
  Value evaluate_slice(const Expression& expression, const Scope& scope);
  Value evaluate_comparison(const Expression& expression, const Scope& scope);
  Value evaluate_filter_or_test(const Expression& expression, const Scope& scope);
  Arguments evaluate_arguments(const Expression& call, const Scope& scope, Budget::Lease& lease);

  int line_ = 1;
};

}  // namespace outrider::jinja
