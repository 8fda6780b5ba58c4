#include "cache/paging.h"

#include <algorithm>

namespace outrider {

int Paging::first_block(int group, int computed) const {
  return windows[group] == 0 ? 0 : std::max(0, computed - windows[group]) / block_size;
}

int Paging::end_block(int group, int first, int tokens) const {
  std::int64_t end = tokens;
  // The window may begin at the first block's last position.
  if (windows[group] > 0)
    end = std::min(end, (std::int64_t{first} + 1) * block_size - 1 + windows[group] + longest_chunk);
  return static_cast<int>((end + block_size - 1) / block_size);
}

std::int64_t Paging::blocks_for(int tokens) const {
  std::int64_t blocks = 0;
  for (int group = 0; group < groups(); ++group) blocks += end_block(group, 0, tokens);
  return blocks;
}

int Paging::longest_sequence(std::int64_t blocks, int limit) const {
  int fitting = 0;
  while (fitting < limit) {
    const int middle = limit - (limit - fitting) / 2;
    if (blocks_for(middle) <= blocks) {
      fitting = middle;
    } else {
      limit = middle - 1;
    }
  }
  return fitting;
}

}  // namespace outrider
