#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/json.h"

struct pcre2_real_code_8;

namespace outrider::reply {

// Null if `node` is no object, or lacks the keyword.
const Json& keyword_of(const Json& node, std::string_view keyword);
// Those of a keyword that has a list. None for any other value.
const std::vector<Json>& items_of(const Json& node, std::string_view keyword);

// Finds its way in the schema of a tool's arguments, which nothing has checked: what is malformed says nothing. Replies
// are read on a shared thread, so each of these does a bounded amount of work, after which it finds nothing more.
class ToolSchema {
 public:
  explicit ToolSchema(const Json& root) : root_(root) {}

  const Json& root() const { return root_; }
  // Returns false once the work is used up.
  bool spend(std::size_t steps = 1);

  // What the node's $ref names, or null.
  const Json* target_of(const Json& node);
  // The schemas that the node itself gives a property.
  std::vector<const Json*> schemas_of_property(const Json& node, const std::string& name);
  // Empty if the pattern is invalid or too slow.
  std::optional<bool> matches(const std::string& pattern, std::string_view text);

 private:
  const Json* resolve(const std::string& reference);
  const Json* find_named(const Json& node, std::string_view name);

  const Json& root_;
  std::size_t steps_ = 0;
  std::map<std::string, const Json*> targets_;
  std::map<std::string, std::shared_ptr<pcre2_real_code_8>> patterns_;
};

}  // namespace outrider::reply
