#pragma once

#include <set>

#include "cache/encoder_cache.h"
#include "engine/scheduling/sequence.h"
#include "runner/step_plan.h"

namespace outrider {

// The vision tower's part of a step.
struct TowerBatch {
  std::vector<TowerWork> work;
  std::vector<Sequence*> owners;  // For which it is done.
  double seconds = 0;
};

// Gives the tower a little work in each step, for the tiles that running sequences come to next, and tells how far
// their prompts can then be computed.
class TowerScheduler {
 public:
  explicit TowerScheduler(const Tower& tower);

  // `running` is in order of urgency.
  TowerBatch schedule(std::span<Sequence* const> running, bool has_streams, double most_seconds);
  // What the work that was last scheduled has taken.
  void observe(double seconds);
  // If it has failed instead.
  void forget_batch();
  std::int64_t encoded_tokens() const { return encoded_tokens_; }

  // Fewer rows, to stop before a tile that is not ready. A tile whose tokens see each other is not split, so it is left
  // out or, if it comes first and `may_add`, completed.
  int fit_rows(const Sequence& sequence, int rows, bool may_add);
  // Of the sequence whose rows are the last of the pass.
  void describe_rows(const Sequence& sequence, ForwardPass& pass);

 private:
  using Entry = EncoderCache::Entry;

  struct Job {
    EncoderCache::Key key;
    std::shared_ptr<const ImageTile> tile;
    int stage = 0;
    int done = 0;  // Of its tokens, in that stage.
  };
  struct Lane {
    std::optional<Job> job;
    // It takes turns between the earliest prompt and the one with the fewest tiles left, so that none waits for all of
    // another's, and none starves.
    bool prefers_short = false;
  };
  // A sequence, and its first tile that is not ready.
  struct Wanted {
    Sequence* sequence;
    const PlacedTile* placed;
  };

  static EncoderCache::Key key_of(const Sequence& sequence, const PlacedTile& placed);
  // Null if there is none. Those before it are added to `ready`.
  const PlacedTile* first_missing(const Sequence& sequence, std::set<const Entry*>* ready = nullptr);
  std::vector<Wanted> wanted_in(int lane, std::span<Sequence* const> running, std::set<const Entry*>& ready);
  // Returns false if the cache has no room for the next tile.
  bool fill_lane(int lane, std::span<Sequence* const> running, double operations, TowerBatch& batch);
  // Returns the operations that it takes.
  double add_slice(int lane, AdapterId adapter, double operations, TowerBatch& batch);

  const Tower& tower_;
  EncoderCache cache_;
  std::vector<Lane> lanes_;
  std::vector<EncoderCache::Key> batch_keys_;
  double operations_per_second_ = 1e11;
  double batch_operations_ = 0;
  std::int64_t encoded_tokens_ = 0;
};

}  // namespace outrider
