#pragma once

#include <algorithm>
#include <optional>

namespace outrider {

// What a truncate_prompt_tokens of -1 keeps: as many tokens as leave the reply its room, and at least one.
inline int room_for_prompt(int max_model_len, std::optional<int> max_tokens) {
  return max_model_len - std::clamp(max_tokens.value_or(1), 0, max_model_len - 1);
}

}  // namespace outrider
