#include "text/chat/json_value.h"

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/parse_json.h"

namespace outrider::chat {

jinja::Value to_value(const Json& json) {
  if (json.is_string()) return json.get_ref<const std::string&>();
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return jinja::Int{json.get<std::uint64_t>()};
  if (json.is_number_integer()) return json.get<std::int64_t>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_array()) {
    jinja::Items items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(to_value(item));
    return jinja::Value::list(std::move(items));
  }
  if (!json.is_object()) return {};
  jinja::Dict dict;
  for (const auto& [key, member] : json.get_ref<const Json::object_t&>()) dict.set(key, to_value(member));
  return dict;
}

jinja::Value member(const jinja::Value& object, std::string_view key) {
  const jinja::Value* value = object.is_dict() ? object.dict().find_name(key) : nullptr;
  return value != nullptr ? *value : jinja::Value();
}

std::string_view text_at(const jinja::Value& object, std::string_view key) {
  const jinja::Value* value = object.is_dict() ? object.dict().find_name(key) : nullptr;
  return value != nullptr && value->is_string() ? value->string() : std::string_view();
}

jinja::Value object_of(std::initializer_list<std::pair<std::string_view, jinja::Value>> members) {
  jinja::Dict object;
  for (const auto& [key, value] : members) object.set(key, value);
  return object;
}

jinja::Value parse_value(std::string_view text, std::string_view what) { return to_value(parse_json(text, what)); }

jinja::Value read_value(const std::filesystem::path& path) { return to_value(read_json_file(path)); }

jinja::Value with_member(const jinja::Value& object, const jinja::Value& key, jinja::Value value) {
  jinja::Dict copy;
  copy.update(object.dict());
  copy.set(key, std::move(value));
  return copy;
}

}  // namespace outrider::chat
