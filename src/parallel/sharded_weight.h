#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "parallel/rank.h"
#include "parallel/shards.h"

namespace outrider {

// One rank's shard of a matrix, with the collective that its Split calls for. All ranks make the same calls.
class ShardedWeight {
 public:
  enum class Place : std::uint8_t {
    kDevice,
    kHost,        // In the memory of the rank's `cpu`.
    kOtherStage,  // It is never loaded.
  };

  // Reads only the shapes.
  ShardedWeight(Rank& rank, const WeightSpec& spec);

  // Of all the ranks' shards.
  static std::int64_t room_for(const Rank& rank, const WeightSpec& spec);

  // Before it is loaded.
  void put(Place place) { place_ = place; }
  Place place() const { return place_; }

  int outputs() const { return outputs_; }
  // The widths of the rows that it reads and writes on this rank. They are narrower where they are split too.
  int local_inputs() const { return own().inputs.count; }
  int local_outputs() const { return kind_ == Split::Kind::kOutputs ? own().outputs() : outputs_; }
  // Null if this rank's shard is empty.
  const Weight* local() const { return local_.get(); }
  std::int64_t local_bytes() const { return local_ ? local_->bytes : 0; }

  // `loader` is the rank's device, or one that it made for this thread.
  void load(Device& loader, const WeightSpec& spec);
  // Null if this rank's shard is empty.
  std::unique_ptr<WeightUpdate> load_update(Device& loader, const UpdateSpec& spec) const;

  // These fill in the operation's weight.
  void multiply(LinearOp op) const;
  void embed(EmbedOp op) const;

 private:
  const parallel::Shard& own() const { return shards_[is_whole() ? 0 : rank_->index()]; }
  bool is_whole() const { return shards_.size() == 1; }
  void assemble(LinearOp op) const;

  Rank* rank_;
  Split::Kind kind_;
  Place place_ = Place::kDevice;
  int outputs_;
  std::vector<parallel::Shard> shards_;
  std::unique_ptr<Weight> local_;
};

// output (+)= the sum of the ranks' terms. `write_term(term, accumulate)` runs only on those that have one.
void all_reduce(Rank& rank, Rows output, bool accumulate, bool has_term,
                const std::function<void(Rows term, bool accumulate)>& write_term);

}  // namespace outrider
