#include "text/jinja/renderer.h"

#include <algorithm>
#include <deque>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/loop.h"
#include "text/jinja/objects.h"
#include "text/jinja/printing.h"

namespace outrider::jinja {
namespace {

struct FinishLoop {
  void operator()(Loop* loop) const { loop->finish(); }
};

class Renderer {
 public:
  explicit Renderer(const Dict& variables) {
    top_.variables().update(make_globals(namespaces_));
    top_.variables().update(variables);
  }

  std::string render(const Body& body) {
    try {
      return capture(body, top_);
    } catch (const TemplateError& error) {
      raise_at(evaluator_.line(), "{}", error.what());
    }
  }

 private:
  Value evaluate(const Expression& expression, const Scope& scope) { return evaluator_.evaluate(expression, scope); }

  std::string capture(const Body& body, Scope& scope) {
    TextBuilder out;
    run(body, scope, out);
    return out.take();
  }

  // Each `run` returns the jump that cut it short.
  Jump run(const Body& body, Scope& scope, TextBuilder& out) {
    const Budget::Level level;
    for (const Statement& statement : body) {
      Budget::spend();
      evaluator_.set_line(statement.line);
      const Jump jump = std::visit([&](const auto& node) { return run(node, scope, out); }, statement.node);
      if (jump != Jump::kNone) return jump;
    }
    return Jump::kNone;
  }

  static Jump run(Jump jump, Scope& /*scope*/, TextBuilder& /*out*/) { return jump; }

  static Jump run(const Text& node, Scope& /*scope*/, TextBuilder& out) {
    out << node.text;
    return Jump::kNone;
  }

  Jump run(const Print& node, Scope& scope, TextBuilder& out) {
    print(out, evaluate(node.value, scope));
    return Jump::kNone;
  }

  Jump run(const If& node, Scope& scope, TextBuilder& out) {
    for (const If::Branch& branch : node.branches) {
      if (evaluate(branch.condition, scope).truthy()) return run(branch.body, scope, out);
    }
    return run(node.otherwise, scope, out);
  }

  Jump run(const Set& node, Scope& scope, TextBuilder& /*out*/) {
    evaluator_.assign(node.target, evaluate(node.value, scope), scope);
    return Jump::kNone;
  }

  Jump run(const Capture& node, Scope& scope, TextBuilder& out) {
    Scope inner(&scope);
    TextBuilder text;
    if (const Jump jump = run(node.body, inner, text); jump != Jump::kNone) return jump;
    inner.variables().set(Capture::kVariable, text.take());
    const Value value = evaluate(node.value, inner);
    if (node.target) {
      evaluator_.assign(*node.target, value, scope);
    } else {
      print(out, value);
    }
    return Jump::kNone;
  }

  Jump run(const With& node, Scope& scope, TextBuilder& out) {
    Scope inner(&scope);
    for (const Set& assignment : node.assignments) {
      evaluator_.assign(assignment.target, evaluate(assignment.value, scope), inner);
    }
    return run(node.body, inner, out);
  }

  Jump run(const Macro& node, Scope& scope, TextBuilder& /*out*/) {
    scope.variables().set(node.name, define(node, scope));
    return Jump::kNone;
  }

  Jump run(const CallBlock& node, Scope& scope, TextBuilder& out) {
    const Value caller = define(node.caller, scope);
    print(out, evaluator_.call(node.call, scope, &caller));
    return Jump::kNone;
  }

  Jump run(const For& node, Scope& scope, TextBuilder& out) {
    return run_loop(node, evaluate(node.iterable, scope), 0, scope, out);
  }

  Loop::Hooks loop_hooks(const For& node, int level, const Scope& scope) {
    Loop::Hooks hooks;
    if (node.condition) {
      hooks.accepts = [this, &node, &scope](const Value& item) {
        Scope inner(&scope);
        evaluator_.assign(node.target, item, inner);
        return evaluate(*node.condition, inner).truthy();
      };
    }
    if (node.recursive) {
      hooks.recurse = [this, &node, level, &scope](const Value& iterable) -> Value {
        TextBuilder out;
        run_loop(node, iterable, level + 1, scope, out);
        return out.take();
      };
    }
    return hooks;
  }

  Jump run_loop(const For& node, const Value& iterable, int level, const Scope& scope, TextBuilder& out) {
    const Value variable = make_object<Loop>(iterate(iterable), level, loop_hooks(node, level, scope));
    const std::unique_ptr<Loop, FinishLoop> loop(object_cast<Loop>(variable));
    // Jinja runs `else` unless some turn reached the end of the body.
    bool completed_a_turn = false;
    while (const std::optional<Value> item = loop->advance()) {
      Scope turn(&scope);
      turn.variables().set(loop_name_, variable);
      evaluator_.assign(node.target, *item, turn);
      const Jump jump = run(node.body, turn, out);
      if (jump == Jump::kBreak) break;
      completed_a_turn |= jump == Jump::kNone;
    }
    Scope otherwise(&scope);
    return completed_a_turn ? Jump::kNone : run(node.otherwise, otherwise, out);
  }

  Value define(const Macro& macro, Scope& scope) {
    return make_object<Function>([this, &macro, handle = scope.handle()](const Arguments& arguments) -> Value {
      const std::shared_ptr<const Scope*> home = handle.lock();
      Scope inner(home ? *home : &top_);
      bind_parameters(macro, arguments, inner);
      bind_extras(macro, arguments, inner);
      return capture(macro.body, inner);
    });
  }

  void bind_parameters(const Macro& macro, const Arguments& arguments, Scope& scope) {
    for (std::size_t i = 0; i < macro.parameters.size(); ++i) {
      const auto& [name, fallback] = macro.parameters[i];
      const Value* given = i < arguments.positional.size() ? &arguments.positional[i] : arguments.keywords.find(name);
      if (given != nullptr) {
        scope.variables().set(name, *given);
      } else if (fallback) {
        scope.variables().set(name, evaluate(*fallback, scope));
      } else {
        scope.variables().set(name, Value::undefined(fmt::format("parameter '{}' was not provided", name.string())));
      }
    }
  }

  // Hands the arguments that no parameter took to `varargs`, `kwargs` and `caller`.
  static void bind_extras(const Macro& macro, const Arguments& arguments, Scope& scope) {
    const auto taken = std::min(std::ssize(arguments.positional), std::ssize(macro.parameters));
    Items varargs(arguments.positional.begin() + taken, arguments.positional.end());
    if (!varargs.empty() && !macro.takes_varargs) {
      raise("macro '{}' takes at most {} arguments", macro.name.string(), macro.parameters.size());
    }
    if (macro.takes_varargs) scope.variables().set("varargs", Value::tuple(std::move(varargs)));
    if (macro.takes_caller) scope.variables().set("caller", Value::undefined("the macro is not in a 'call' block"));

    Dict kwargs;
    for (const auto& [name, value] : arguments.keywords) {
      const auto has_name = [&](const Macro::Parameter& parameter) { return equal(parameter.name, name); };
      if (std::any_of(macro.parameters.begin() + taken, macro.parameters.end(), has_name)) continue;
      const bool is_caller = macro.takes_caller && name.string() == "caller";
      if (!is_caller && !macro.takes_kwargs)
        raise("macro '{}' takes no argument '{}'", macro.name.string(), name.string());
      (is_caller ? scope.variables() : kwargs).set(name, value);
    }
    if (macro.takes_kwargs) scope.variables().set("kwargs", std::move(kwargs));
  }

  Budget budget_;  // First, so that it outlives every value made under it.
  std::deque<Dict> namespaces_;
  Scope top_{nullptr};
  Evaluator evaluator_;
  const Value loop_name_ = "loop";
};

}  // namespace

std::string render(const Body& body, const Dict& variables) { return Renderer(variables).render(body); }

}  // namespace outrider::jinja
