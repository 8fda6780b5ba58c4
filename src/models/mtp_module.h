#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/weight_files.h"
#include "models/blocks/block.h"

namespace outrider {

// A model's own draft head, for multi-token prediction. It has the model's embedding and head:
//
//   output = final_norm(layers(projection([embedding_norm(embedding) ; state_norm(state)])))
struct MtpModule {
  Norm embedding_norm;
  Norm state_norm;
  Linear projection;
  std::vector<Layer> layers;
  Norm final_norm;
  // With a residual of several streams, the state is all of them. Each is normalized and projected by itself, and gets
  // the embedding through a matrix of its own. The mixer joins them before the final norm.
  std::optional<Linear> embedding_projection;
  std::shared_ptr<const HyperConnection> mixer;
};

// DeepSeek's, unless changed.
struct MtpNames {
  std::string embedding_norm = "mtp.enorm";
  std::string state_norm = "mtp.hnorm";
  std::string projection = "mtp.eh_proj";
  std::string final_norm = "mtp.shared_head.norm";
};

// The tensors of a checkpoint's module, under "mtp.". Empty if it has none.
TensorMap find_mtp_tensors(const TensorMap& tensors);

}  // namespace outrider
