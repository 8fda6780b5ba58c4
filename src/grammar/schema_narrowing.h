#pragma once

#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "grammar/automata/network.h"
#include "grammar/json_schema.h"

namespace outrider::grammar {

// A schema whose combinations are spelled out, so that each node has one type, or is an enum, an anyOf or a reference.
// XGrammar can read it, but for these keywords:
//   x-text      of a string or number: an index of `texts`
//   x-key       beside additionalProperties: the schema of those keys
//   x-keys      a list of such pairs
//   x-contains  `least` and `most`, and for each place in the list the schemas of `matches` and of `others`
struct NarrowedSchema {
  std::vector<Json> definitions;  // The root, and then what "#/$defs/1" and so on name.
  std::vector<Network> texts;
  std::set<std::string> beyond_xgrammar;  // The original keywords that XGrammar would miss.
};

// The index of the definition that a node with a $ref names.
int definition_number(const Json& reference);

// The keywords that are left unenforced are added to `loose`. Throws Error if no value fits the schema, or if the
// result is too large.
NarrowedSchema narrow_schema(const JsonSchema& schema, std::set<std::string>& loose);

}  // namespace outrider::grammar
