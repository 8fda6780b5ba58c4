#pragma once

#include <deque>
#include <functional>
#include <string_view>
#include <unordered_map>

#include "text/jinja/arguments.h"
#include "text/jinja/value.h"

// What a template can call without defining it.
namespace outrider::jinja {

// These return null for an unknown name.
Builtin find_filter(std::string_view name);
Builtin find_test(std::string_view name);
Builtin find_method(const Value& self, std::string_view name);

// These throw for an unknown name.
Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);
Value call_method(const Value& self, std::string_view name, Items positional = {});

// The global functions. `namespaces` receives the attributes of each namespace that they create.
Dict make_globals(std::deque<Dict>& namespaces);

// Makes a Builtin of a function, or a member function, of the value alone.
template <auto kFunction>
Value without_arguments(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return std::invoke(kFunction, self);
}

using BuiltinTable = std::unordered_map<std::string_view, Builtin>;
const BuiltinTable& scalar_filters();
const BuiltinTable& sequence_filters();
const BuiltinTable& tests();
const BuiltinTable& string_methods();

}  // namespace outrider::jinja
