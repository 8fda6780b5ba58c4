#pragma once

#include <algorithm>
#include <optional>

namespace outrider {

// What a truncate_prompt_tokens of -1 keeps: as many tokens as leave the reply its room. Clients give a generous
// max_tokens as a mere bound, so that room is at most half the context.
inline int room_for_prompt(int max_model_len, std::optional<int> max_tokens) {
  return max_model_len - std::clamp(max_tokens.value_or(1), 0, max_model_len / 2);
}

}  // namespace outrider
