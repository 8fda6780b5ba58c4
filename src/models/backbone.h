#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "models/blocks/block.h"
#include "models/layers/image_rows.h"
#include "models/model_cache.h"
#include "models/recurrent_cache.h"

namespace outrider {

struct ForwardOptions {
  std::span<const AdaptedRows> adapted;
  std::optional<Rows> first_input;  // What the first block reads, in place of the residual.
  std::span<const int> taps;        // Layers whose input is copied, side by side, into `tapped`. See `output_tap`.
  Rows tapped;
  std::function<void()> between_layers;  // May throw, to abandon the pass.
  ImageRows images;
  Rows routed;  // If not empty, it gets the ids of each layer's chosen experts, side by side.
};

// What some layers take, on all the ranks of a stage.
struct StateBytes {
  std::int64_t per_slot = 0;
  std::int64_t per_state = 0;  // Of the recurrent ones.
};

// The blocks between an embedding and a head, of a model or of a draft head, with what they have declared a need for.
class Backbone {
 public:
  Backbone(Rank& rank, std::vector<Layer> layers, DType cache_dtype);

  int layers() const { return static_cast<int>(layers_.size()); }
  // A tap of the last layer's output. Several streams are tapped as their mean, but here each can be too.
  int output_tap(std::optional<int> stream = {}) const { return layers() + (stream ? 1 + *stream : 0); }
  ModelCache& cache() { return cache_; }
  const ModelCache& cache() const { return cache_; }
  RecurrentCache& recurrent_cache() { return recurrent_cache_; }
  // M-RoPE: pairs of features take a row's time, height and width in turns, as many as the sections say.
  void interleave_rope(std::span<const int> sections);

  std::vector<Linear> matrices(int layer) const;  // But for those of its experts.
  std::vector<Linear> expert_matrices(int layer) const;
  int chosen_experts() const;           // By a row, in the layer where they are most.
  PassSize pass_size(int layer) const;  // Without its states.
  PassSize pass_size() const;

  // The layers with which a stage of a pipeline can begin, other than the first.
  std::vector<int> cuts() const;
  StateBytes state_bytes(parallel::Range layers) const;
  // From then on it runs and caches only these.
  void keep_stage(parallel::Range layers);
  bool is_last_stage() const { return stage_.end() == layers(); }

  void plan_buffers(BufferPlan& plan, int rows, int hidden_size);

  // Caches every row, and returns the final residual of the batch's output rows, which overwrites `residual`.
  // A stage before the last returns every row's.
  Rows forward(const PagedBatch& batch, Rows residual, const ForwardOptions& options, Rows layer_inputs = {});
  // Has every layer cache the same rows, as a block draft does with its context.
  void cache_rows(const PagedBatch& batch, Rows input, std::span<const AdaptedRows> adapted);

 private:
  std::span<const Layer> layers_in(parallel::Range range) const {
    return std::span(layers_).subspan(range.first, range.count);
  }
  ModelCache cache_of(parallel::Range layers) const;
  bool taps_late(const ForwardOptions& options) const;
  // The layers from this one on cache nothing and are not tapped, so only the output rows need them.
  int first_trimmed_layer(const PagedBatch& batch, const ForwardOptions& options) const;
  // Stops early if no row is left.
  void run_layers(ForwardContext& context, int first, int end, const ForwardOptions& options);
  void copy_taps(int layer, Rows residual, const ForwardOptions& options);
  void compute_rotations(const PagedBatch& batch);
  Rows rotation_of(const Block& block) const;
  Rows read_residual(const Block& block, ForwardContext& context);
  void add_branches(std::span<const std::pair<const Block*, Rows>> branches, const ForwardContext& context);
  void add_branch(const Block& block, Rows inner, const ForwardContext& context);

  // A RoPE's cosines and sines for the rows of the current pass, which its blocks share.
  struct Rotation {
    const Rope* rope;
    Buffer frequencies;
    Scratch memory;
    Rows rows;
    IntBuffer axes;  // Null for plain RoPE.
  };

  Rank* rank_;
  std::vector<Layer> layers_;
  parallel::Range stage_;
  std::optional<PassSize> whole_size_;  // Once the caches are a stage's.
  ModelCache cache_;
  RecurrentCache recurrent_cache_;
  int caching_layers_ = 0;   // Up to the last that keeps a state of its own.
  int stateful_layers_ = 0;  // Or reads one.
  std::vector<Rotation> rotations_;
  std::vector<Workspace> workspaces_;  // One for each of a run of parallel blocks.
  Scratch branch_;                     // What has yet to be normalized before it joins the residual.
  Scratch connection_;
  const Block* last_with_tensors_ = nullptr;
  Rows read_;  // What the latest hyper-connection has read.
};

}  // namespace outrider
