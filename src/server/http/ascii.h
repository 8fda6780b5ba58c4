#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "base/trim.h"

// The small pieces of syntax that headers share.
namespace outrider::http {

inline std::string_view trimmed(std::string_view text) { return trim(text, " \t"); }

// The items between commas, without blank ones.
inline std::vector<std::string_view> list_items(std::string_view list) {
  std::vector<std::string_view> items;
  for (std::size_t start = 0; start < list.size();) {
    const std::size_t end = std::min(list.find(',', start), list.size());
    if (const std::string_view item = trimmed(list.substr(start, end - start)); !item.empty()) items.push_back(item);
    start = end + 1;
  }
  return items;
}

}  // namespace outrider::http
