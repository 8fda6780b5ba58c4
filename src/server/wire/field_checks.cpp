#include "server/wire/field_checks.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace outrider::server {

std::string read_one_of(const Field& field, std::initializer_list<std::string_view> known, std::string_view fallback) {
  if (!field && !fallback.empty()) return std::string(fallback);
  std::string value = field.get<std::string>();
  if (std::ranges::find(known, value) != known.end()) return value;
  std::string listed;
  for (const std::string_view& name : known) {
    listed.append(listed.empty() ? "" : &name + 1 == known.end() ? " or " : ", ").append(name);
  }
  reject(field.name(), "{} is '{:.64}', but this server supports only {}", field.name(), value, listed);
}

int read_upper_bound(const Field& field) {
  constexpr int kMost = std::numeric_limits<int>::max();
  return field && field.json()->is_number() && field.json()->get<double>() > kMost ? kMost : field.get<int>();
}

void require_object(const Field& field) {
  if (!field.is_object()) field.expected("an object");
}

const Json* list_of_objects(const Field& field) {
  const std::vector<Field> items = field.items();
  for (const Field& item : items) require_object(item);
  return items.empty() ? nullptr : field.json();
}

void refuse_unless_blank(const Field& field, std::string_view reason) {
  if (!field.is_blank()) reject(field.name(), "{} is refused, because {}", field.name(), reason);
}

}  // namespace outrider::server
