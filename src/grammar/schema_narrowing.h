#pragma once

#include <set>
#include <string>

#include "grammar/json_schema.h"

namespace outrider::grammar {

// XGrammar reads only one keyword of each combination: it drops what stands beside $ref, enum or anyOf, and most of
// allOf. This spells the combinations out, so that it misses nothing that a grammar can express. The keywords that are
// left unenforced are added to `loose`. Throws Error if no value fits the schema, or if the result is too large.
Json narrow_schema(const JsonSchema& schema, std::set<std::string>& loose);

}  // namespace outrider::grammar
