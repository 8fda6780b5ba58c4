#pragma once

#include <optional>
#include <vector>

#include "speculation/draft_checkpoint.h"

namespace outrider {

// The weights of an EAGLE head of any version. A row pairs a token with the feature of the position before it:
//
//   feature = reduce(the target's states), or the previous row's output where the target has not been
//   pair    = [embedding_norm(embedding[token]) ; feature_norm(feature)]
//   EAGLE-1, 2, MTP: output = backbone(fuse(pair))
//   EAGLE-3:         output = backbone(feature), whose first attention reads the pair
//   logits  = head(final_norm(output))
struct EagleHead {
  // P-EAGLE makes all its guesses in one pass. The rows after the first have these for a token and the target's states.
  struct Mask {
    TokenId token = 0;
    Buffer state;
    int guesses = 0;
  };

  std::vector<int> taps;
  std::vector<Norm> state_norms;  // Over equal parts of the states, before `reduce`.
  std::optional<Linear> reduce;
  Linear embedding;
  std::optional<Norm> embedding_norm;
  std::optional<Norm> feature_norm;
  std::optional<Linear> fuse;
  bool residual_is_normalized = false;
  Backbone backbone;
  std::optional<Norm> final_norm;
  bool output_is_normalized = false;  // Whether the next row's feature is taken after the final norm.
  Linear head;
  std::vector<TokenId> column_tokens;
  std::optional<Mask> mask;
  // As in MtpModule, with `fuse` for its projection.
  std::optional<Linear> embedding_projection;
  std::shared_ptr<const HyperConnection> mixer;
};

EagleHead load_eagle_head(const Settings& config, WeightLoader& loader, const DraftTarget& target);
EagleHead load_eagle3_head(const Settings& config, WeightLoader& loader, const DraftTarget& target);
EagleHead load_mtp_head(WeightLoader& loader, const DraftTarget& target);

}  // namespace outrider
