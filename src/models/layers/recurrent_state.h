#pragma once

#include <vector>

#include "parallel/rank.h"
#include "parallel/shards.h"

namespace outrider {

// A state of fixed size for each sequence. Ranks divide its key heads, or without any its channels. If those are fewer
// than the ranks, each keeps all of it.
struct RecurrentState {
  int bands() const { return whole.heads > 0 ? whole.key_heads : whole.channels; }
  bool is_divided(int ranks) const { return bands() >= ranks; }
  parallel::Range bands_on(int rank, int ranks) const {
    return is_divided(ranks) ? parallel::shard_of(bands(), rank, ranks) : parallel::Range{0, bands()};
  }
  RecurrentShape shape_on(int rank, int ranks) const;
  RecurrentShape shape_on(const Rank& rank) const { return shape_on(rank.index(), rank.count()); }
  // This rank's entries of a vector that has sections of these widths.
  std::vector<int> entries_on(const Rank& rank, std::span<const int> sections) const;

  RecurrentShape whole;
};

}  // namespace outrider
