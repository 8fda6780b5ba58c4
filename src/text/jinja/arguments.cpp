#include "text/jinja/arguments.h"

#include <algorithm>

#include "text/jinja/error.h"

namespace outrider::jinja {

void Arguments::bind(std::span<const Parameter> parameters, std::span<Value> values) const {
  if (positional.size() > parameters.size()) {
    raise("{}() takes at most {} arguments, got {}", callee, parameters.size(), positional.size());
  }
  const auto remaining = parameters.subspan(positional.size());
  for (const auto& [key, value] : keywords) {
    if (std::ranges::find(remaining, key.string(), &Parameter::name) == remaining.end()) {
      raise("{}() got an unexpected or repeated argument '{}'", callee, key.string());
    }
  }
  std::ranges::copy(positional, values.begin());
  for (std::size_t i = positional.size(); i < parameters.size(); ++i) {
    const auto& [name, fallback] = parameters[i];
    if (const Value* given = keywords.find_name(name)) {
      values[i] = *given;
    } else if (fallback) {
      values[i] = *fallback;
    } else {
      raise("{}() needs the argument '{}'", callee, name);
    }
  }
}

}  // namespace outrider::jinja
