#pragma once

#include <map>
#include <optional>
#include <string>

#include "grammar/schema_parts.h"

namespace outrider::grammar {

// Turns "must not match" into schemas that must match, as `not`, `if` and `oneOf` need. It derives them in `schema`,
// and gives the same node for the same question, which keeps recursive schemas finite.
class Negator {
 public:
  explicit Negator(JsonSchema& schema) : schema_(schema) {}

  // `keyword` is the one that asks for it.
  const Json* negation_of(const Json& node, std::string_view keyword);
  // The keyword that a part with `not` stands for.
  std::string cause_of(const Json& part) const;

  // If what is written for `parts` plainly cannot match `node`: the parts that keep it so, whatever is added.
  std::optional<Parts> rule_out(const Parts& parts, const Json& node);
  // A value of `parts` breaks `node` if it fits any of these. Empty if some way cannot be said.
  std::optional<std::vector<Parts>> ways_to_break(const Parts& parts, const Json& node, std::string_view keyword);

  const Json* derived(Json node);
  const Json* of_types(Types types);
  const Json* lacking(const std::string& name);
  const Json* having(const std::string& name);
  const Json* excluding(const char* keyword, Json value);

 private:
  class Ways;

  JsonSchema& schema_;
  std::map<const Json*, const Json*> negations_;
  std::map<const Json*, std::string> causes_;
  std::map<std::string, const Json*> derived_;  // By their text.
};

}  // namespace outrider::grammar
