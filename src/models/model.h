#pragma once

#include <optional>

#include "models/backbone.h"
#include "models/blocks/layer_input.h"
#include "models/pooler.h"
#include "models/vision/tower.h"

namespace outrider {

// What a family builds.
struct ModelParts {
  Linear embedding;
  float embedding_scale = 1;
  std::optional<Linear> positions;  // Learned position embeddings.
  std::optional<LayerInputs> layer_inputs;
  Backbone backbone;
  std::optional<Norm> final_norm;
  Linear head;
  Scale final_scale;  // After the norm.
  // If given, the residual is several streams, which start as copies of the embedding and end in this.
  std::shared_ptr<const HyperConnection> mixer;
  int first_position = 0;  // The row of `positions` that the first token takes.
  // An encoder's, which apply after the positions.
  std::optional<Linear> token_types;
  std::optional<Norm> embedding_norm;
  std::optional<Pooler> pooler;  // If given, the head is not used.
  std::unique_ptr<Tower> tower;  // Null unless it reads images.
};

// What passes from one stage of a pipeline to the next.
struct StageRows {
  Rows residual;
  Rows layer_inputs;
};

// A language model or an encoder, or one rank's shard of it.
class Model {
 public:
  Model(Rank& rank, ModelParts parts);

  Rank& rank() const { return *rank_; }
  int vocab_size() const { return parts_.head.outputs(); }
  int hidden_size() const { return parts_.head.inputs(); }
  const Linear& embedding() const { return parts_.embedding; }
  float embedding_scale() const { return parts_.embedding_scale; }
  const Linear& head() const { return parts_.head; }
  Pooler* pooler() { return parts_.pooler ? &*parts_.pooler : nullptr; }
  Tower* tower() { return parts_.tower.get(); }
  const Tower* tower() const { return parts_.tower.get(); }
  Backbone& backbone() { return parts_.backbone; }
  const Backbone& backbone() const { return parts_.backbone; }
  ModelCache& cache() { return parts_.backbone.cache(); }
  const ModelCache& cache() const { return parts_.backbone.cache(); }
  RecurrentCache& recurrent_cache() { return parts_.backbone.recurrent_cache(); }
  PassSize pass_size() const;
  void plan_buffers(BufferPlan& plan, int rows);

  // The normalized final states of the batch's output rows, ready for the head. They last until the next call.
  Rows forward(const PagedBatch& batch, const ForwardOptions& options = {});
  // Its parts, for a pipeline. The backbone comes between the last two.
  StageRows stage_rows(int count);
  StageRows embed(const PagedBatch& batch, const ForwardOptions& options);
  Rows normalize(Rows states, std::span<const AdaptedRows> adapted);

 private:
  int streams() const { return parts_.mixer ? parts_.mixer->streams : 1; }

  Rank* rank_;
  ModelParts parts_;
  Scratch residual_;
  Scratch positions_;
  Scratch mixed_;
};

}  // namespace outrider
