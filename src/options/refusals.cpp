#include "options/refusals.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace outrider {

void Refusals::add(std::string message) {
  if (std::ranges::find(messages_, message) == messages_.end()) messages_.push_back(std::move(message));
}

std::string Refusals::text() const {
  if (messages_.size() == 1) return messages_.front();
  return fmt::format("{} things must change:\n  {}", messages_.size(), fmt::join(messages_, "\n  "));
}

void Refusals::fail_if_any() const {
  if (!empty()) throw Error(text());
}

}  // namespace outrider
