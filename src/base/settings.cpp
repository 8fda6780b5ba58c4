#include "base/settings.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/parse_json.h"

namespace outrider {
namespace {

// Keeps the product of a dimension and a small factor within an int.
constexpr int kLargestSize = 1 << 26;

}  // namespace

Settings::Settings() : Settings(Json::object(), "") {}

Settings::Settings(Json object, std::string origin)
    : object_(std::make_shared<const Json>(std::move(object))), origin_(std::move(origin)) {
  if (!object_->is_object()) fail("{} must be a JSON object, not {}", origin_, object_->type_name());
}

Settings Settings::read(const std::filesystem::path& path) { return {read_json_file(path), path.string()}; }

Settings Settings::parse(std::string_view text, std::string origin) {
  Json object = parse_json(text, origin);
  return {std::move(object), std::move(origin)};
}

bool Settings::mentions(std::string_view key) const { return object_->contains(std::string(key)); }

bool Settings::is_set(std::string_view key) const { return has(key) && *find(key) != false && !find(key)->empty(); }

bool Settings::is_text(std::string_view key) const { return has(key) && find(key)->is_string(); }

bool Settings::is_object(std::string_view key) const { return has(key) && find(key)->is_object(); }

std::vector<std::string> Settings::keys() const {
  std::vector<std::string> names;
  for (const auto& entry : object_->items()) names.push_back(entry.key());
  return names;
}

const Json* Settings::find(std::string_view key) const {
  const auto found = object_->find(std::string(key));
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

void Settings::refuse(std::string_view key, std::string_view expected) const {
  const Json* value = find(key);
  if (value == nullptr) fail("{} has no \"{}\"; it must be {}", origin_, key, expected);
  fail("\"{}\" in {} is {:.60}, but must be {}", key, origin_, value->dump(-1, ' ', true), expected);
}

int Settings::to_integer(std::string_view key, const Json& value) const {
  const double number = value.is_number() ? value.get<double>() : 0.5;
  if (number != std::floor(number) || std::abs(number) > std::numeric_limits<int>::max()) refuse(key, "a whole number");
  return static_cast<int>(number);
}

std::optional<int> Settings::integer(std::string_view key) const {
  const Json* value = find(key);
  return value != nullptr ? std::optional(to_integer(key, *value)) : std::nullopt;
}

std::optional<double> Settings::number(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_number()) refuse(key, "a number");
  return value->get<double>();
}

std::optional<bool> Settings::flag(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_boolean()) refuse(key, "true or false");
  return value->get<bool>();
}

std::optional<std::string> Settings::text(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_string()) refuse(key, "a string");
  return value->get<std::string>();
}

std::optional<Settings> Settings::child(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  return Settings(*value, fmt::format("\"{}\" of {}", key, origin_));
}

std::vector<int> Settings::integers(std::string_view key) const {
  std::vector<int> values;
  if (const Json* list = find(key)) {
    for (const Json& value : *list) values.push_back(to_integer(key, value));
  }
  return values;
}

std::vector<std::string> Settings::texts(std::string_view key) const {
  std::vector<std::string> values;
  if (const Json* list = find(key)) {
    for (const Json& value : *list) {
      if (!value.is_string()) refuse(key, "a list of strings");
      values.push_back(value.get<std::string>());
    }
  }
  return values;
}

int Settings::size(std::string_view key, std::optional<int> fallback) const {
  const int value = integer(key).value_or(fallback.value_or(0));
  if (value < 1 || value > kLargestSize) refuse(key, fmt::format("a whole number from 1 to {}", kLargestSize));
  return value;
}

double Settings::positive(std::string_view key, std::optional<double> fallback) const {
  const double value = number(key).value_or(fallback.value_or(0));
  if (!(value > 0)) refuse(key, "a number above zero");
  return value;
}

Settings Settings::patched(const Settings& patch) const {
  Json merged = *object_;
  merged.update(*patch.object_);
  return {std::move(merged), origin_};
}

}  // namespace outrider
