#include "server/wire/field.h"

#include <fmt/core.h>
#include <strings.h>

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/parse_json.h"
#include "server/wire/api_error.h"

namespace outrider::server {
namespace {

// Once read, a part or an entry takes about a hundred bytes, though it can be written in two or three.
constexpr std::size_t kMostParts = std::size_t{1} << 21;
constexpr std::size_t kMostEntries = std::size_t{1} << 20;

// Its strings, lists and objects. Numbers are cheap, and a prompt may be millions of them.
std::size_t count_parts(std::string_view json) {
  std::size_t parts = 0;
  bool is_in_string = false;
  for (std::size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '\\') {
      ++i;
    } else if (json[i] == '"') {
      is_in_string = !is_in_string;
      parts += is_in_string ? 1 : 0;
    } else if (!is_in_string && (json[i] == '[' || json[i] == '{')) {
      ++parts;
    }
  }
  return parts;
}

// Some clients write every number as a float, so 16.0 is an integer.
template <typename Integer>
std::optional<Integer> to_integer(const Json& value) {
  const auto narrow = [](auto number) {
    return std::in_range<Integer>(number) ? std::optional(static_cast<Integer>(number)) : std::nullopt;
  };
  if (value.is_number_unsigned()) return narrow(value.get<std::uint64_t>());
  if (value.is_number_integer()) return narrow(value.get<std::int64_t>());
  if (!value.is_number_float()) return std::nullopt;
  const auto number = value.get<double>();
  if (number != std::trunc(number) || std::abs(number) > 0x1p53) return std::nullopt;
  return narrow(static_cast<std::int64_t>(number));
}

std::string describe(const Json& value) {
  if (value.is_string()) return "a string";
  if (value.is_array()) return value.empty() ? "an empty list" : "a list";
  return value.is_object() ? "an object" : value.dump();
}

}  // namespace

Field::operator bool() const { return value_ && !value_->is_null(); }

bool Field::is_blank() const {
  if (is_boolean()) return !value_->get<bool>();
  if (is_string()) return value_->get_ref<const std::string&>().empty();
  return !value_ || value_->empty();
}

bool Field::is_boolean() const { return value_ && value_->is_boolean(); }

bool Field::is_string() const { return value_ && value_->is_string(); }

bool Field::is_array() const { return value_ && value_->is_array(); }

bool Field::is_object() const { return value_ && value_->is_object(); }

bool Field::is_token_list() const { return is_array() && !value_->empty() && value_->front().is_number(); }

Field Field::operator[](std::string_view key) const {
  std::string name = name_.empty() ? std::string(key) : fmt::format("{}.{}", name_, key);
  if (!*this) return {nullptr, std::move(name)};
  if (!is_object()) expected("an object");
  for (const auto& [known, value] : value_->get_ref<const Json::object_t&>()) {
    if (known == key) return {&value, std::move(name)};
  }
  return {nullptr, std::move(name)};
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  std::vector<std::pair<std::string, Field>> members;
  if (!*this) return members;
  if (!is_object()) expected("an object");
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, Field(&value, fmt::format("{}.{:.64}", name_, key)));
  }
  return members;
}

std::vector<Field> Field::items() const {
  std::vector<Field> items;
  if (!*this) return items;
  if (!is_array()) expected("a list");
  if (value_->size() > kMostEntries)
    reject(name_, "{} has {} entries, and may have at most {}", name_, value_->size(), kMostEntries);
  items.reserve(value_->size());
  for (const Json& item : *value_) items.emplace_back(&item, fmt::format("{}[{}]", name_, items.size()));
  return items;
}

template <>
bool Field::get() const {
  if (!is_boolean()) expected("true or false");
  return value_->get<bool>();
}

template <>
int Field::get() const {
  const std::optional<int> number = value_ ? to_integer<int>(*value_) : std::nullopt;
  if (!number) expected("a 32-bit integer");
  return *number;
}

template <>
std::int64_t Field::get() const {
  const std::optional<std::int64_t> number = value_ ? to_integer<std::int64_t>(*value_) : std::nullopt;
  if (!number) expected("a 64-bit integer");
  return *number;
}

template <>
float Field::get() const {
  if (!value_ || !value_->is_number()) expected("a number");
  if (std::abs(value_->get<double>()) > std::numeric_limits<float>::max()) expected("within the range of a float");
  return value_->get<float>();
}

template <>
std::string Field::get() const {
  if (!is_string()) expected("a string");
  return value_->get<std::string>();
}

template <>
std::vector<TokenId> Field::get() const {
  if (!is_array()) expected("a list of token ids");
  std::vector<TokenId> tokens;
  tokens.reserve(value_->size());
  for (const Json& item : *value_) {
    const std::optional<TokenId> token = to_integer<TokenId>(item);
    if (!token) Field(&item, fmt::format("{}[{}]", name_, tokens.size())).expected("a token id");
    tokens.push_back(*token);
  }
  return tokens;
}

template <>
std::vector<std::string> Field::get() const {
  if (is_string()) return {get<std::string>()};
  if (!is_array()) expected("a string or a list of strings");
  std::vector<std::string> texts;
  for (const Field& item : items()) texts.push_back(item.get<std::string>());
  return texts;
}

void Field::expected(std::string_view what) const {
  const std::string message = value_ ? fmt::format("{} must be {}, not {}", name_, what, describe(*value_))
                                     : fmt::format("{} is required, and must be {}", name_, what);
  throw ApiError::malformed(name_, message);
}

Body::Body(const http::Request& request) {
  // Browsers let any page post other types to any address, this machine's included.
  const std::string_view type = request.header("content-type");
  if (strcasecmp(std::string(type.substr(0, type.find_first_of("; "))).c_str(), "application/json") != 0) {
    throw ApiError::malformed("", "the request needs the header Content-Type: application/json");
  }
  if (request.body.size() > kMostParts && count_parts(request.body) > kMostParts)
    reject("", "the request's body may have at most {} strings, lists and objects; split the request", kMostParts);
  try {
    json_ = std::make_unique<const Json>(parse_json(request.body, "the request's body"));
  } catch (const Error& error) {
    throw ApiError::malformed("", error.what());
  }
  if (!json_->is_object()) throw ApiError::malformed("", "the request's body must be a JSON object");
}

Body::Body(Json object) : json_(std::make_unique<const Json>(std::move(object))) {}

Body::~Body() = default;

}  // namespace outrider::server
