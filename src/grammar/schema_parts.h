#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/json_schema.h"
#include "grammar/schema_keywords.h"

// What several schemas say together about one value.
namespace outrider::grammar {

using Parts = std::vector<const Json*>;

// A bit for each of kTypeNames. That of integers is set whenever that of numbers is.
using Types = unsigned;
inline constexpr std::string_view kTypeNames[] = {"object", "array", "string", "number", "integer", "boolean", "null"};
inline constexpr Types kObjects = 1, kArrays = 2, kStrings = 4, kNumbers = 8, kIntegers = 16, kAllTypes = 127;

// Marks a derived node whose `not` holds one const, enum, pattern or multipleOf, which an automaton can exclude.
inline constexpr const char* kExclusion = "x-exclusion";

// Adds the nodes, and what they include by $ref and allOf, but none that says nothing itself.
Parts gathered(const JsonSchema& schema, Parts nodes, Parts parts = {});
// Whether a keyword restricts values, other than by including schemas.
bool is_constraint(std::string_view keyword);

Parts values_of(const Parts& parts, std::string_view keyword);
bool is_exclusion(const JsonSchema& schema, const Json& part);
// The values of `keyword` inside the exclusions.
Parts excluded_by(const JsonSchema& schema, const Parts& parts, std::string_view keyword);

Types declared_types(const Parts& parts);
// Without a `type`, a schema's other keywords suggest it.
Types written_types(const JsonSchema& schema, const Parts& parts);

struct Sizes {
  int least;
  int most;
};
Sizes sizes_of(const Parts& parts, const char* least, const char* most);
Bound bound_of(const Parts& parts, bool upper);

std::set<std::string> required_by(const Parts& parts);
// In the schema's order.
std::vector<std::string> property_names(const Parts& parts);
Parts property_of(const JsonSchema& schema, const Parts& parts, const std::string& name);
// A model may invent keys only where the schema speaks of them, or where there would be too few otherwise.
bool has_unnamed_properties(const JsonSchema& schema, const Parts& parts);

// Whether a quick look shows that no value of these types fits. It does not look into the parts' own combinations.
bool is_plainly_empty(const JsonSchema& schema, const Parts& parts, Types types);

}  // namespace outrider::grammar
