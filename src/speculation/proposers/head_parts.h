#pragma once

#include <span>
#include <string>
#include <vector>

#include "models/families/llama.h"
#include "speculation/draft_checkpoint.h"

// What the checkpoints of EAGLE heads and block drafts have in common.
namespace outrider {

// vLLM's converted layout and the speculators layout nest the decoder's config.
Settings decoder_config(const Settings& config);
// Of the layer under `prefix`. Tensors count when they are present, whatever the config says. One that the config
// promises must be.
LlamaVariant variant_of(const Settings& decoder, const WeightLoader& loader, const std::string& prefix);

// The head's own, or else the target's.
Linear load_embedding(WeightLoader& loader, const DraftTarget& target, int hidden);

struct DraftHead {
  Linear matrix;
  std::vector<TokenId> column_tokens;
};

// The head's own, with the tokens of its `d2t`, or else the target's.
DraftHead load_draft_head(const Settings& config, WeightLoader& loader, const DraftTarget& target, int hidden);

// Throws Error, naming the config's `key`, unless every tap is a layer's input or the last one's output.
void check_taps(std::span<const int> taps, const WeightLoader& loader, const DraftTarget& target, std::string_view key);
// The token that stands for those not yet guessed.
TokenId read_mask_token(const Settings& config, const WeightLoader& loader, const Linear& embedding);

}  // namespace outrider
