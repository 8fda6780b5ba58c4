#pragma once

#include <algorithm>
#include <optional>

#include "outrider/request.h"

namespace outrider {

// What a truncate_prompt_tokens of -1 keeps: as many tokens as leave the reply its room. Clients give a generous
// max_tokens as a mere bound, so that room is at most half the context.
inline int room_for_prompt(int max_model_len, std::optional<int> max_tokens) {
  return max_model_len - std::clamp(max_tokens.value_or(1), 0, max_model_len / 2);
}

// Keeps up to so many of the prompt's first or last tokens. An image that would be cut is left out whole.
inline void truncate(Request& request, int kept, bool keeps_end) {
  const auto size = static_cast<int>(request.prompt.size());
  int begin = keeps_end ? std::max(size - kept, 0) : 0;
  int end = keeps_end ? size : std::min(kept, size);
  std::erase_if(request.images, [&](const PlacedTile& placed) {
    if (placed.position < begin) begin = std::max(begin, placed.end());
    if (placed.end() >= end && end < size) end = std::min(end, placed.position);
    return placed.position < begin || placed.position >= end;
  });
  for (PlacedTile& placed : request.images) placed.position -= begin;
  request.prompt = {request.prompt.begin() + begin, request.prompt.begin() + end};
}

}  // namespace outrider
