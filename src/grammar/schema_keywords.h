#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "grammar/json_schema.h"

// What a node's keywords say, however its draft spells them. Grammars and checks both read them through these.
namespace outrider::grammar {

// The subschemas of `node` that bind an object's property, and a list's item.
std::vector<const Json*> schemas_of_property(const JsonSchema& schema, const Json& node, const std::string& name);
const Json* schema_of_other_properties(const Json& node);
const Json* schema_of_item(const Json& node, std::size_t index);
// How many items have a schema of their own.
std::size_t tuple_size_of(const Json& node);
// The properties whose presence needs others, given as a list of names, or needs the object to fit a schema.
std::vector<std::pair<std::string, const Json*>> dependencies_of(const Json& node);

struct Bound {
  const Json* value = nullptr;  // Null is none.
  bool exclusive = false;
};

// The stricter of a node's inclusive and exclusive bounds on one side.
Bound bound_of(const Json& node, bool upper);
Bound stricter(Bound a, Bound b, bool upper);

}  // namespace outrider::grammar
