#pragma once

#include <cstdint>
#include <vector>

namespace outrider {

// How a sequence's positions map to blocks. A model's layers form groups of equal size, and a block holds some
// positions of one group, so that all groups draw on one pool. A group with a sliding window holds only the blocks that
// the next step will read or write.
struct Paging {
  int block_size = 1;
  std::vector<int> windows{0};  // For each group. Zero is unlimited.
  int longest_chunk = 1;        // The most rows of its prompt that a sequence gets in one step.
  int states = 0;               // How many there are of the recurrent layers', if the model has any.
  int most_recomputed = 256;    // Of a prefix whose recurrent states were all kept.
  int draft_blocks = 0;         // How many a draft's cache has, if there can be one.

  int groups() const { return static_cast<int>(windows.size()); }
  // States are saved at the multiples of this.
  int snapshot_interval() const {
    return block_size < most_recomputed ? most_recomputed / block_size * block_size : block_size;
  }
  // The first block that a sequence needs once it has computed so many positions. It may compute the last one again.
  int first_block(int group, int computed) const;
  // The end of the blocks that it holds, given the first, for so many tokens.
  int end_block(int group, int first, int tokens) const;
  // The most that a sequence of so many tokens holds at once, in all groups.
  std::int64_t blocks_for(int tokens) const;
  // The longest sequence, up to `limit`, that so many blocks can serve.
  int longest_sequence(std::int64_t blocks, int limit) const;
};

}  // namespace outrider
