#include "text/chat/content_format.h"

#include <map>
#include <set>
#include <string>
#include <vector>

namespace outrider::chat {
namespace {

using jinja::Body;
using jinja::Expression;
using Kind = Expression::Kind;
using Names = std::set<std::string>;

template <typename Node, typename Visit>
void for_each(const Body& body, Visit visit) {
  jinja::for_each_statement(body, [&](const jinja::Statement& statement) {
    if (const auto* node = std::get_if<Node>(&statement.node)) visit(*node);
  });
}

// `messages[1:] | list` still holds messages.
const Expression& source_of(const Expression& expression) {
  const bool passes_on = expression.kind == Kind::kFilter || expression.kind == Kind::kSlice;
  return passes_on ? source_of(expression.operands[0]) : expression;
}

// "name" for a variable, ".name" for an attribute of any variable, and empty for all else.
std::string path_of(const Expression& expression) {
  if (expression.kind == Kind::kVariable) return expression.name();
  const bool is_member = expression.kind == Kind::kAttribute && expression.operands[0].kind == Kind::kVariable;
  return is_member ? "." + expression.name() : "";
}

// `messages`, and whatever is assigned from it. Scopes are ignored.
Names conversation_names(const Body& body) {
  std::multimap<std::string, std::string> flows;
  for_each<jinja::Set>(body, [&](const jinja::Set& set) {
    flows.emplace(path_of(source_of(set.value)), path_of(set.target));
    if (set.value.kind != Kind::kCall || path_of(set.value.operands[0]) != "namespace") return;
    for (const Expression& argument : set.value.operands) {
      if (argument.kind == Kind::kKeyword)
        flows.emplace(path_of(source_of(argument.operands[0])), "." + argument.name());
    }
  });
  Names names;
  for (std::vector<std::string> pending = {"messages"}; !pending.empty();) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    if (name.empty() || !names.insert(name).second) continue;
    for (auto [flow, end] = flows.equal_range(name); flow != end; ++flow) pending.push_back(flow->second);
  }
  return names;
}

// Knows which expressions hold a message's content.
class ContentFinder {
 public:
  explicit ContentFinder(const Body& body) {
    const Names conversations = conversation_names(body);
    for_each<jinja::For>(body, [&](const jinja::For& loop) {
      if (conversations.contains(path_of(source_of(loop.iterable)))) messages_.insert(path_of(loop.target));
    });
    messages_.erase("");
    for_each<jinja::Macro>(body, [&](const jinja::Macro& macro) { macros_[macro.name.string()] = &macro; });
    jinja::for_each_expression(body, [&](const Expression& expression) {
      if (expression.kind == Kind::kCall) note_parameters(expression);
    });
  }

  bool is_content(const Expression& expression) const {
    return is_content_member(expression) || variables_.contains(path_of(expression));
  }

 private:
  // message.content, message['content'] or message.get('content').
  bool is_content_member(const Expression& expression) const {
    const Expression& access = source_of(expression);
    const auto& operands = access.operands;
    if (access.kind == Kind::kAttribute) return selects_content(operands[0], access.value);
    if (access.kind == Kind::kItem) return selects_content(operands[0], operands[1].value);
    const bool is_get = access.kind == Kind::kCall && operands.size() > 1 && path_of(operands[0]) == ".get";
    return is_get && selects_content(operands[0].operands[0], operands[1].value);
  }

  bool selects_content(const Expression& owner, const jinja::Value& key) const {
    return key.is_string() && key.string() == "content" && messages_.contains(path_of(owner));
  }

  void note_parameters(const Expression& call) {
    const auto macro = macros_.find(path_of(call.operands[0]));
    if (macro == macros_.end()) return;
    const auto& parameters = macro->second->parameters;
    for (std::size_t i = 1; i < call.operands.size(); ++i) {
      const Expression& argument = call.operands[i];
      if (argument.kind == Kind::kKeyword && is_content_member(argument.operands[0]))
        variables_.insert(argument.name());
      if (i <= parameters.size() && is_content_member(argument)) variables_.insert(parameters[i - 1].name.string());
    }
  }

  Names messages_;
  Names variables_ = {"content"};
  std::map<std::string, const jinja::Macro*> macros_;
};

}  // namespace

ContentFormat detect_content_format(const Body& body) {
  const ContentFinder finder(body);
  bool loops = false;
  for_each<jinja::For>(body, [&](const jinja::For& loop) { loops |= finder.is_content(loop.iterable); });
  if (!loops) return ContentFormat::kString;
  bool tests_for_string = false;
  jinja::for_each_expression(body, [&](const Expression& test) {
    tests_for_string |= test.kind == Kind::kTest && test.name() == "string" && finder.is_content(test.operands[0]);
  });
  return tests_for_string ? ContentFormat::kEither : ContentFormat::kParts;
}

}  // namespace outrider::chat
