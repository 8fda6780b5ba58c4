#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "text/jinja/value.h"

namespace outrider::jinja {

// The arguments of one call.
struct Arguments {
  struct Parameter {
    std::string_view name;
    std::optional<Value> fallback;  // None makes an optional parameter; no value at all, a required one.
  };

  // Matches the arguments to a built-in function's parameters, as Python would.
  template <std::size_t N>
  std::array<Value, N> bind(const Parameter (&parameters)[N]) const {
    std::array<Value, N> values;
    bind(parameters, values);
    return values;
  }
  Value only(std::string_view name) const { return bind({{name}})[0]; }
  void expect_none() const { bind({}, {}); }

  std::string_view callee;  // For messages.
  Items positional;
  Dict keywords;

 private:
  void bind(std::span<const Parameter> parameters, std::span<Value> values) const;
};

// A filter, test or method.
using Builtin = Value (*)(const Value& self, const Arguments& arguments);

}  // namespace outrider::jinja
