#pragma once

#include <memory>
#include <vector>

#include "speculation/draft_checkpoint.h"
#include "speculation/proposers/block_processors.h"

namespace outrider {

// The weights of a block draft:
//
//   context = context_norm(reduce(the target's states)), of which every layer caches its keys and values
//   logits  = processor(head(final_norm(backbone(embedding[the latest token, and then masks]))))
struct DflashHead {
  std::vector<int> taps;
  Linear reduce;
  Norm context_norm;
  Linear embedding;
  float embedding_scale = 1;
  TokenId mask_token = 0;
  int rows = 0;
  int first_guess = 0;  // Zero if each row guesses the token after its own, and one if each mask guesses its own.
  Backbone backbone;
  Norm final_norm;
  Linear head;
  std::vector<TokenId> column_tokens;
  std::unique_ptr<BlockProcessor> processor;  // May be null.
};

DflashHead load_dflash_head(const Settings& config, WeightLoader& loader, const DraftTarget& target);

}  // namespace outrider
