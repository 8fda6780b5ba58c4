#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "models/blocks/block.h"
#include "models/model_cache.h"

namespace outrider {

struct ForwardOptions {
  std::span<const AdaptedRows> adapted;
  std::optional<Rows> first_input;  // What the first block reads, in place of the residual.
  std::span<const int> taps;        // Layers whose input is copied, side by side, into `tapped`.
  Rows tapped;
  std::function<void()> between_layers;   // May throw, to abandon the pass.
  std::span<const StepPlan> group_plans;  // The same rows in the blocks of each group of layers after the first.
};

// The blocks between an embedding and a head, of a model or of a draft head, with what they have declared a need for.
class Backbone {
 public:
  Backbone(Device& device, std::vector<Layer> layers, DType cache_dtype);

  int layers() const { return static_cast<int>(layers_.size()); }
  ModelCache& cache() { return cache_; }
  const ModelCache& cache() const { return cache_; }
  PassSize pass_size() const;
  // An estimate of one row's activations.
  std::int64_t row_bytes(int hidden_size) const;

  // Caches every row, and returns the final residual of the plan's output rows, which overwrites `residual`.
  Rows forward(const StepPlan& plan, Rows residual, const ForwardOptions& options);

 private:
  void upload_rotations(const StepPlan& plan);
  Rows rotation_of(const Block& block) const;
  void add_branch(const Block& block, Rows inner, const ForwardContext& context);

  // A RoPE's cosines and sines for the rows of the current pass, which its blocks share.
  struct Rotation {
    const Rope* rope;
    Scratch memory;
    Rows rows;
  };

  Device* device_;
  std::vector<Layer> layers_;
  ModelCache cache_;
  std::vector<Rotation> rotations_;
  std::vector<Workspace> workspaces_;  // One for each of a run of parallel blocks.
  Scratch branch_;                     // What has yet to be normalized before it joins the residual.
};

}  // namespace outrider
