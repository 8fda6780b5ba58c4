#include "sampling/vocabulary.h"

#include <algorithm>
#include <utility>

namespace outrider {

Vocabulary::Vocabulary(const Tokenizer& text, int model_size, std::vector<TokenId> eos_ids)
    : tokenizer(&text),
      size(model_size),
      sampled_size(std::min(model_size, text.vocab_size())),
      main_eos(text.eos_token()),
      all_eos(std::move(eos_ids)) {
  for (TokenId token = 0; token < sampled_size; ++token) {
    if (can_sample(token)) continue;
    known.resize((sampled_size + 31) / 32, ~0U);
    known[token / 32] &= ~(1U << token % 32);
  }
  if (!main_eos && !all_eos.empty()) main_eos = all_eos.front();
  if (main_eos) all_eos.push_back(*main_eos);
  std::erase_if(all_eos, [&](TokenId token) { return token < 0 || token >= size; });
}

TokenMask Vocabulary::mask_of(std::span<const TokenId> tokens) const {
  TokenMask mask((sampled_size + 31) / 32);
  for (const TokenId token : tokens) {
    if (can_sample(token)) mask[token / 32] |= 1U << token % 32;
  }
  return mask;
}

}  // namespace outrider
