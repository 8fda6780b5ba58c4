#include "text/jinja/access.h"

#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/error.h"
#include "text/jinja/objects.h"
#include "text/jinja/printing.h"

namespace outrider::jinja {
namespace {

bool is_indexable(const Value& value) { return value.is_string() || value.is_list() || value.is_tuple(); }

bool is_mutating_method(const Value& value, std::string_view name) {
  if (!value.is_dict() && !value.is_list()) return false;
  if (name == "clear" || name == "pop") return true;
  if (value.is_dict()) return name == "popitem" || name == "setdefault" || name == "update";
  return name == "append" || name == "extend" || name == "insert" || name == "remove" || name == "reverse" ||
         name == "sort";
}

std::string_view substring(const Value& value, std::size_t first, std::size_t count) {
  std::string_view text = value.string();
  if (value.length() == text.size()) return text.substr(first, count);
  text.remove_prefix(character_offset(text, first));
  return text.substr(0, character_offset(text, count));
}

std::optional<Value> find_item(const Value& value, const Value& key) {
  if (value.is_dict() && !key.is_list() && !key.is_dict()) {
    const Value* item = value.dict().find(key);
    return item != nullptr ? std::optional(*item) : std::nullopt;
  }
  if (!is_indexable(value) || !key.is_integral()) return std::nullopt;
  const auto size = static_cast<std::int64_t>(value.length());
  const std::int64_t index = key.index() < 0 ? key.index() + size : key.index();
  if (index < 0 || index >= size) return std::nullopt;
  return value.is_string() ? Value(substring(value, index, 1)) : value.items()[index];
}

Value missing(const Value& value, const Value& key) {
  const std::string name = key.is_string() ? "attribute '" + key.string() + "'" : "element " + repr(key);
  return Value::undefined(fmt::format("'{} object' has no {}", value.type_name(), name));
}

struct Stride {
  std::int64_t first;
  std::int64_t step;
  std::int64_t count;
};

Stride resolve_slice(std::int64_t size, const Value& start, const Value& stop, std::int64_t step) {
  if (step == 0) raise("a slice's step cannot be zero");
  const std::int64_t low = step > 0 ? 0 : -1;
  const std::int64_t high = low + size;
  const auto resolve = [&](const Value& bound, std::int64_t fallback) {
    if (bound.is_none()) return fallback;
    return std::clamp(bound.index() < 0 ? bound.index() + size : bound.index(), low, high);
  };
  const std::int64_t first = resolve(start, step > 0 ? low : high);
  const std::int64_t end = resolve(stop, step > 0 ? high : low);
  return {first, step, std::max<std::int64_t>((end - first + step + (step > 0 ? -1 : 1)) / step, 0)};
}

Value slice_string(const Value& value, const Stride& stride) {
  if (stride.step == 1) return substring(value, stride.first, stride.count);
  Budget::check_room(value.length(), sizeof(char32_t));
  std::u32string characters;
  for (std::string_view rest = value.string(); !rest.empty();) characters += pop_front(rest);
  TextBuilder out;
  for (std::int64_t i = 0; i < stride.count; ++i) out << encode(characters[stride.first + i * stride.step]);
  return out.take();
}

}  // namespace

std::optional<Value> find_attribute(const Value& value, std::string_view name) {
  value.require_defined();
  if (Object* object = value.object()) return object->attribute(name);
  if (const Builtin method = find_method(value, name)) return bind_method(method, value);
  if (is_mutating_method(value, name)) {
    return Value::undefined(fmt::format("a template may not change a {0}, so {0}.{1} is not available; use a namespace",
                                        value.type_name(), name));
  }
  if (value.is_sequence() && value.sequence_kind() == Sequence::kGroup && (name == "grouper" || name == "list")) {
    return value.items()[name == "list" ? 1 : 0];
  }
  return std::nullopt;
}

Value get_attribute(const Value& value, const Value& name) {
  if (std::optional<Value> attribute = find_attribute(value, name.string())) return std::move(*attribute);
  if (std::optional<Value> item = find_item(value, name)) return std::move(*item);
  return missing(value, name);
}

Value get_item(const Value& value, const Value& key) {
  value.require_defined();
  std::optional<Value> found = find_item(value, key);
  if (!found && key.is_string()) found = find_attribute(value, key.string());
  return found ? std::move(*found) : missing(value, key);
}

Value get_slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  value.require_defined();
  if (!is_indexable(value)) raise("a value of type {} cannot be sliced", value.type_name());
  const auto size = static_cast<std::int64_t>(value.length());
  const Stride stride = resolve_slice(size, start, stop, step.is_none() ? 1 : step.index());
  if (value.is_string()) return slice_string(value, stride);
  Items items;
  items.reserve(stride.count);
  for (std::int64_t i = 0; i < stride.count; ++i) items.push_back(value.items()[stride.first + i * stride.step]);
  return Value::sequence(value.is_list() ? Sequence::kList : Sequence::kTuple, std::move(items));
}

bool is_iterable(const Value& value) {
  return value.is_undefined() || value.is_string() || value.is_sequence() || value.is_dict() ||
         object_cast<Generator>(value) != nullptr;
}

Value iterate(const Value& value) {
  if (value.is_sequence()) return value;
  if (!is_iterable(value)) raise("a value of type {} is not iterable", value.type_name());
  Items items;
  if (value.is_string()) {
    for (std::string_view rest = value.string(); !rest.empty();) items.emplace_back(encode(pop_front(rest)));
  } else if (value.is_dict()) {
    for (const Dict::Entry& entry : value.dict()) items.push_back(entry.first);
  } else if (auto* generator = object_cast<Generator>(value)) {
    while (std::optional<Value> item = generator->next()) items.push_back(std::move(*item));
  }
  return Value::list(std::move(items));
}

Items pairs_of(const Dict& dict) {
  Items pairs;
  for (const auto& [key, value] : dict) pairs.push_back(Value::tuple({key, value}));
  return pairs;
}

}  // namespace outrider::jinja
