#pragma once

#include <optional>
#include <span>
#include <vector>

#include "models/layers/forward_context.h"

namespace outrider {

// The memory of the recurrent states that a model's blocks declare, which are numbered in the blocks' order. One of the
// pool's states has a part for each of them.
class RecurrentCache {
 public:
  // A tree of drafts that has been verified, by its place among the last pass's sequences.
  struct Verified {
    DraftTree tree;
    int sequence = 0;
    int position = 0;  // Of that sequence's first row.
  };

  RecurrentCache(Rank& rank, std::vector<RecurrentState> states);

  int layers() const { return static_cast<int>(declared_.size()); }
  // On all ranks. Zero without such blocks.
  std::int64_t bytes_per_state() const;
  // For so many drafts in each of so many passes, which may all run before the first has its drafts kept.
  void plan_records(BufferPlan& plan, int drafts, int passes);
  // For a draft model, whose states are no part of the cache.
  void plan_states(BufferPlan& plan, int states);
  // Without `keeps_drafts`, none are recorded.
  void allocate(int states, bool keeps_drafts);

  // Numbers the pass that the next three are about.
  void select_pass(std::uint64_t serial) { current_ = serial % passes_.size(); }
  // Null without such blocks. It lasts until the next call.
  const RecurrentBatch* begin_pass(const PagedBatch& batch);
  const RecurrentLayer& layer(int index) const { return passes_[current_].layers[index]; }
  void keep_drafts(std::span<const Verified> trees, const int* futures);
  void copy(int from, int to);
  // On this rank.
  Rows state(int index) const;

 private:
  struct Pass {
    Scratch records;
    std::vector<RecurrentLayer> layers;
    std::optional<RecurrentBatch> batch;
  };

  int floats_per_state(int rank) const;
  int floats_per_record() const;

  Rank* rank_;
  std::vector<RecurrentState> declared_;
  Scratch memory_;
  Rows states_;
  bool keeps_drafts_ = false;
  std::vector<Pass> passes_;
  std::size_t current_ = 0;
};

}  // namespace outrider
