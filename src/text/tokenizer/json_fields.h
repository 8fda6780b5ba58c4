#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <type_traits>

#include "base/error.h"
#include "outrider/json.h"
#include "text/tokenizer/vocabulary.h"

// Typed reads of JSON members, whose errors name the member. A null counts as absent.
namespace outrider::tokenization {

inline const Json& member(const Json& object, const char* name) {
  static const Json kAbsent;
  const auto found = object.find(name);
  return found == object.end() ? kAbsent : *found;
}

template <typename T>
std::optional<T> optional_field(const Json& object, const char* name) {
  const Json& value = member(object, name);
  if (value.is_null()) return std::nullopt;
  if constexpr (std::is_same_v<T, bool>) {
    if (!value.is_boolean()) fail("\"{}\" must be true or false", name);
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (!value.is_string()) fail("\"{}\" must be a string", name);
  } else {
    if (!value.is_number_unsigned()) fail("\"{}\" must be a whole number, 0 or more", name);
  }
  return value.get<T>();
}

template <typename T>
T required_field(const Json& object, const char* name) {
  std::optional<T> value = optional_field<T>(object, name);
  if (!value) fail("\"{}\" is missing", name);
  return *std::move(value);
}

// An absent list iterates as an empty one.
inline const Json& list_field(const Json& object, const char* name) {
  const Json& value = member(object, name);
  if (!value.is_array() && !value.is_null()) fail("\"{}\" must be a list", name);
  return value;
}

inline TokenId read_token_id(const Json& value) {
  if (!value.is_number_integer()) fail("a token id is missing or not a whole number");
  return checked_token_id(value.get<std::int64_t>());
}

}  // namespace outrider::tokenization
