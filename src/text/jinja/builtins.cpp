#include "text/jinja/builtins.h"

#include <algorithm>

#include "text/jinja/access.h"
#include "text/jinja/error.h"
#include "text/jinja/printing.h"

namespace outrider::jinja {
namespace {

Builtin find_in(const BuiltinTable& table, std::string_view name) {
  Budget::spend_on_bytes(name.size());
  const auto entry = table.find(name);
  return entry == table.end() ? nullptr : entry->second;
}

Value copy(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  return self;
}

Value get(const Value& self, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind({{"key"}, {"default", Value()}});
  const Value* value = self.dict().find(key);
  return value != nullptr ? *value : fallback;
}

template <Sequence kKind>
Value view(const Value& self, const Arguments& arguments) {
  arguments.expect_none();
  if (kKind == Sequence::kPairs) return Value::sequence(kKind, pairs_of(self.dict()));
  Items items;
  for (const auto& [key, value] : self.dict()) items.push_back(kKind == Sequence::kKeys ? key : value);
  return Value::sequence(kKind, std::move(items));
}

Value count(const Value& self, const Arguments& arguments) {
  const Value wanted = arguments.only("value");
  return std::ranges::count_if(self.items(), [&](const Value& item) { return equal(item, wanted); });
}

Value index(const Value& self, const Arguments& arguments) {
  const auto [wanted, start, stop] = arguments.bind({{"value"}, {"start", 0}, {"stop", Value()}});
  const std::size_t end = get_slice(self, {}, stop, {}).length();
  for (std::size_t i = get_slice(self, {}, start, {}).length(); i < end; ++i) {
    if (equal(self.items()[i], wanted)) return i;
  }
  raise("{} is not in the {}", repr(wanted), self.type_name());
}

}  // namespace

Builtin find_filter(std::string_view name) {
  const Builtin filter = find_in(scalar_filters(), name);
  return filter != nullptr ? filter : find_in(sequence_filters(), name);
}

Builtin find_test(std::string_view name) { return find_in(tests(), name); }

Builtin find_method(const Value& self, std::string_view name) {
  static const BuiltinTable kDictMethods = {{"copy", copy},
                                            {"get", get},
                                            {"items", view<Sequence::kPairs>},
                                            {"keys", view<Sequence::kKeys>},
                                            {"values", view<Sequence::kValues>}};
  static const BuiltinTable kListMethods = {{"copy", copy}, {"count", count}, {"index", index}};
  if (self.is_string()) return find_in(string_methods(), name);
  if (self.is_dict()) return find_in(kDictMethods, name);
  return self.is_list() || self.is_tuple() ? find_in(kListMethods, name) : nullptr;
}

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  const Budget::Level level;  // `map` applies filters, itself included.
  const Builtin filter = find_filter(name);
  if (filter == nullptr) raise("there is no filter named '{}'", name);
  return filter(value, arguments);
}

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  Budget::spend();
  const Builtin test = find_test(name);
  if (test == nullptr) raise("there is no test named '{}'", name);
  return test(value, arguments).truthy();
}

Value call_method(const Value& self, std::string_view name, Items positional) {
  const Builtin method = find_method(self, name);
  if (method == nullptr) raise("a value of type {} has no method '{}'", self.type_name(), name);
  return method(self, {.callee = name, .positional = std::move(positional)});
}

}  // namespace outrider::jinja
