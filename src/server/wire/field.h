#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "outrider/json.h"
#include "outrider/token.h"
#include "server/http/message.h"

namespace outrider::server {

// A value in a request's body, together with its name. A value that is null counts as absent. Reading it as the wrong
// type throws an ApiError that names it.
class Field {
 public:
  Field(const Json* value, std::string name) : value_(value), name_(std::move(name)) {}

  explicit operator bool() const;
  // Present, if only as null.
  bool is_given() const { return value_ != nullptr; }
  // Absent, false, or an empty string, list or object.
  bool is_blank() const;
  bool is_boolean() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;
  // Whether it is a list that begins with a number.
  bool is_token_list() const;

  const std::string& name() const { return name_; }
  // Null if absent.
  const Json* json() const { return *this ? value_ : nullptr; }

  // An absent object has only absent members, and an absent list no items.
  Field operator[](std::string_view key) const;
  std::vector<std::pair<std::string, Field>> members() const;
  std::vector<Field> items() const;

  // For bool, int, std::int64_t, float, std::string, std::vector<TokenId> and std::vector<std::string>.
  template <typename T>
  T get() const;

  template <typename T>
  std::optional<T> optional() const {
    return *this ? std::optional<T>(get<T>()) : std::nullopt;
  }

  template <typename T>
  T value_or(T fallback) const {
    return *this ? get<T>() : std::move(fallback);
  }

  // Leaves `target` as it is if the field is absent.
  template <typename T>
  void read(T& target) const {
    if (*this) target = get<T>();
  }

  [[noreturn]] void expected(std::string_view what) const;

 private:
  const Json* value_;
  std::string name_;
};

template <>
bool Field::get() const;
template <>
int Field::get() const;
template <>
std::int64_t Field::get() const;
template <>
float Field::get() const;
template <>
std::string Field::get() const;
template <>
std::vector<TokenId> Field::get() const;
template <>
std::vector<std::string> Field::get() const;

// A request's body, which must be a JSON object. Its fields must not outlive it.
class Body {
 public:
  explicit Body(const http::Request& request);
  explicit Body(Json object);
  ~Body();

  Field whole() const { return {json_.get(), ""}; }
  Field operator[](std::string_view key) const { return whole()[key]; }

 private:
  std::unique_ptr<const Json> json_;
};

}  // namespace outrider::server
