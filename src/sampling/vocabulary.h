#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "outrider/tokenizer.h"

namespace outrider {

// A bit for each token.
using TokenMask = std::vector<std::uint32_t>;

// The tokens that a request may read and write.
struct Vocabulary {
  // `eos_ids` are those of the model's generation config.
  Vocabulary(const Tokenizer& text, int model_size, std::vector<TokenId> eos_ids);

  bool can_sample(TokenId token) const {
    return token >= 0 && token < sampled_size && !tokenizer->piece(token).empty();
  }

  // Leaves out those that cannot be sampled.
  TokenMask mask_of(std::span<const TokenId> tokens) const;

  const Tokenizer* tokenizer;
  int size;          // The ids that the model has.
  int sampled_size;  // Without the padding at the end, which the tokenizer lacks.
  TokenMask known;   // Empty unless the tokenizer also lacks ids below that.
  std::optional<TokenId> main_eos;
  std::vector<TokenId> all_eos;
};

}  // namespace outrider
