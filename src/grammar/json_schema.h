#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "outrider/json.h"

struct pcre2_real_code_8;

namespace outrider::grammar {

// A JSON Schema of any draft from 4 to 2020-12, with its references resolved and its patterns compiled.
class JsonSchema {
 public:
  // Throws Error naming a keyword that is malformed, or that could be neither enforced nor checked.
  explicit JsonSchema(Json document);
  ~JsonSchema();

  const Json& root() const { return *root_; }
  // What a node's $ref names, or null if it has none.
  const Json* target_of(const Json& node) const;
  // Before 2019, a $ref hides the keywords beside it.
  bool is_only_reference(const Json& node) const { return references_hide_siblings_ && target_of(node) != nullptr; }
  // `pattern` must be one of the schema's. Throws Error if the search takes too long.
  bool matches(const std::string& pattern, std::string_view text) const;

 private:
  void index_names(const Json& value);
  void visit(const Json& node);
  void visit_keyword(const std::string& keyword, const Json& value);
  const Json& resolve(const std::string& reference) const;
  void compile(const std::string& pattern);

  std::unique_ptr<const Json> root_;
  bool references_hide_siblings_ = false;
  std::map<std::string, const Json*> named_;
  std::set<const Json*> visited_;
  std::map<const Json*, const Json*> targets_;
  std::map<std::string, std::shared_ptr<pcre2_real_code_8>> patterns_;
};

// Null if `node` is no object, or lacks the key.
const Json* member(const Json& node, std::string_view key);

// Whether `type`, a name or a list of names, allows values of the type `name`. Integers are numbers.
bool allows_type(const Json& type, std::string_view name);

}  // namespace outrider::grammar
