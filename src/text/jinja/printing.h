#pragma once

#include <optional>
#include <string>

#include "text/jinja/strings.h"
#include "text/jinja/value.h"

namespace outrider::jinja {

// Python's str().
void print(TextBuilder& out, const Value& value);
std::string to_text(const Value& value);
// The same as a value. A string is returned as it is.
Value stringify(const Value& value);

// Python's repr(), with dicts in the order of their keys if `sort_keys`.
std::string repr(const Value& value, bool sort_keys = false);

// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};
std::string to_json(const Value& value, const JsonStyle& style);

}  // namespace outrider::jinja
