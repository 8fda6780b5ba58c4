#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

// Reaching into values.
namespace outrider::jinja {

// A method or an object's attribute, never a dict's item.
std::optional<Value> find_attribute(const Value& value, std::string_view name);

// `value.name` prefers an attribute to an item, and `value[key]` an item to an attribute. Both give Undefined when
// there is neither.
Value get_attribute(const Value& value, const Value& name);
Value get_item(const Value& value, const Value& key);

// A bound that was left out is None.
Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step);

bool is_iterable(const Value& value);
// A sequence of what a loop over `value` would visit. Uses a generator up.
Value iterate(const Value& value);
// A dict's (key, value) tuples.
Items pairs_of(const Dict& dict);

}  // namespace outrider::jinja
