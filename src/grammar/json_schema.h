#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "outrider/json.h"

struct pcre2_real_code_8;

namespace outrider::grammar {

class StringGrammar;

// An index of an enum, or of the options of an anyOf or oneOf, so that a long one needs no search.
struct Listing {
  // By `identity_of` a value: the options that have it as their const or in their enum.
  std::unordered_map<std::string, std::vector<const Json*>> values;
  std::vector<const Json*> other_options;
};

// A JSON Schema of any draft from 4 to 2020-12, with its references resolved and its patterns compiled. A copy has the
// same nodes.
class JsonSchema {
 public:
  // Throws Error naming a keyword that is malformed, or that could be neither enforced nor checked.
  explicit JsonSchema(Json document);

  const Json& root() const { return *root_; }
  // What a node's $ref names, or null if it has none.
  const Json* target_of(const Json& node) const;
  // Before 2019, a $ref hides the keywords beside it.
  bool is_only_reference(const Json& node) const { return references_hide_siblings_ && target_of(node) != nullptr; }
  // `pattern` must be one of the schema's. Throws Error if the search takes too long.
  bool matches(const std::string& pattern, std::string_view text) const;
  // What a node's x-grammar says, or null if it has none.
  const StringGrammar* grammar_of(const Json& node) const;
  const Listing& listing_of(const Json& list) const { return *listings_.at(&list); }

  // Adds a node that is no part of the document, and which may include others through `reference_to`.
  const Json& derive(Json node);
  Json reference_to(const Json& node);
  bool is_derived(const Json& node) const { return derived_.contains(&node); }

 private:
  void index_names(const Json& value);
  void visit(const Json& node);
  void visit_keyword(const std::string& keyword, const Json& value);
  const Json& resolve(const std::string& reference) const;
  void compile(const std::string& pattern);
  void index_list(const Json& list, bool holds_schemas);

  std::shared_ptr<const Json> root_;
  bool references_hide_siblings_ = false;
  std::map<std::string, const Json*> named_;
  std::set<const Json*> visited_;
  std::map<const Json*, const Json*> targets_;
  std::map<std::string, std::shared_ptr<pcre2_real_code_8>> patterns_;
  std::map<const Json*, std::shared_ptr<const StringGrammar>> grammars_;
  std::map<const Json*, std::shared_ptr<const Listing>> listings_;
  std::map<const Json*, std::shared_ptr<const Json>> derived_;
  std::vector<const Json*> referred_;  // A derived node's $ref is an index of these.
  std::map<const Json*, std::size_t> reference_numbers_;
};

// Null if `node` is no object, or lacks the key.
const Json* member(const Json& node, std::string_view key);

// The values of a node's const or enum. Empty if it has neither.
std::optional<std::span<const Json>> listed_values(const Json& node);

// Equal for the values that JSON Schema counts as equal, such as 1 and 1.0, or objects in different orders.
std::string identity_of(const Json& value);

// Whether `type`, a name or a list of names, allows values of the type `name`. Integers are numbers.
bool allows_type(const Json& type, std::string_view name);

}  // namespace outrider::grammar
