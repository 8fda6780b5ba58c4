#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "device/scratch.h"
#include "models/layers/decoder_layer.h"
#include "models/layers/layer_groups.h"
#include "models/layers/rope.h"

namespace outrider {

// Decoder layers and their cache: the body of a model, or of a draft head.
class LayerStack {
 public:
  struct Options {
    std::span<const AdaptedRows> adapted;
    std::optional<Rows> first_input;  // What the first layer attends from, in place of the residual.
    std::span<const int> taps;        // Layers whose input is copied, side by side, into `tapped`.
    Rows tapped;
    std::function<void()> between_layers;   // May throw, to abandon the pass.
    std::span<const StepPlan> group_plans;  // The same rows in the blocks of each group of layers after the first.
  };

  LayerStack(Device& device, std::vector<DecoderLayer> layers, HeadShape heads, std::vector<Rope> ropes, DType dtype);

  int layers() const { return static_cast<int>(layers_.size()); }
  PassSize pass_size() const;
  // What a row takes in latent attention, whose heads are far wider than its matrices suggest.
  std::int64_t latent_row_bytes() const;
  // Until this, all layers are one group, which keeps every block. Returns each group's window, or zero if it has none
  // that a sequence of `longest` tokens can outgrow.
  std::vector<int> group_by_window(int longest);
  // A slot holds one position of one group.
  std::int64_t cache_bytes_per_slot() const { return device_->bytes_per_slot(cache_shape_); }
  void allocate_cache(int slots) { cache_ = device_->make_cache(cache_shape_, slots); }
  void copy_slots(std::span<const SlotCopy> copies) { device_->copy_slots(*cache_, copies); }

  // Caches every row, and returns the final residual of the plan's output rows, which overwrites `residual`.
  Rows run(const StepPlan& plan, Rows residual, const Options& options);

 private:
  std::vector<Rows> upload_rotations(const StepPlan& plan);
  Rows cache_rows(const StepPlan& plan, int index, Rows input, Rows rotation, std::span<const AdaptedRows> adapted);
  Rows keep_rows(Rows source, std::span<const int> rows);
  void finish_layer(const DecoderLayer& layer, Rows attended, Rows residual, std::span<const AdaptedRows> adapted);
  template <typename Write>
  void add_branch(const std::optional<Norm>& norm, Rows residual, std::span<const AdaptedRows> adapted,
                  const Write& write);

  Device* device_;
  std::vector<DecoderLayer> layers_;
  HeadShape heads_;
  std::vector<Rope> ropes_;
  LayerGroups groups_;
  CacheShape cache_shape_;
  std::unique_ptr<KvCache> cache_;
  Scratch rotation_;
  Scratch wide_;  // Queries, keys and values, and later the MLP's inner state, or the experts' input and scores.
  Scratch attended_;
  Scratch latent_;  // Queries, and later values.
  Scratch shared_inner_;
  Scratch branch_;  // What has yet to be normalized before it joins the residual.
};

}  // namespace outrider
