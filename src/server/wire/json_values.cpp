#include "server/wire/json_values.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/parse_json.h"
#include "outrider/error.h"

namespace outrider::server {
namespace {

// The parser limits how deep this goes.
void write_value(JsonWriter& json, const Json& value) {
  if (value.is_object()) {
    json.begin_object();
    for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) write_value(json.key(key), member);
    json.end_object();
  } else if (value.is_array()) {
    json.begin_array();
    for (const Json& item : value) write_value(json, item);
    json.end_array();
  } else if (value.is_string()) {
    json.value(value.get_ref<const std::string&>());
  } else if (value.is_boolean()) {
    json.value(value.get<bool>());
  } else if (value.is_null()) {
    json.value(nullptr);
  } else if (value.is_number_float() ||
             (value.is_number_unsigned() && !std::in_range<std::int64_t>(value.get<std::uint64_t>()))) {
    json.value(value.get<double>());
  } else {
    json.value(value.get<std::int64_t>());
  }
}

}  // namespace

std::string to_json_text(const Field& field) {
  std::string text;
  JsonWriter json(text);
  write_json(json, field);
  return text;
}

void write_json(JsonWriter& json, const Field& field) {
  if (field) return write_value(json, *field.json());
  json.value(nullptr);
}

std::unique_ptr<const Body> parse_object(std::string_view text) {
  try {
    Json value = parse_json(text, "the text");
    return value.is_object() ? std::make_unique<const Body>(std::move(value)) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

std::unique_ptr<const Body> copy_fields(const Body& body, std::span<const std::string_view> names) {
  Json copy = Json::object();
  for (const std::string_view name : names) {
    if (const Field field = body[name]) copy[std::string(name)] = *field.json();
  }
  return std::make_unique<const Body>(std::move(copy));
}

}  // namespace outrider::server
