#include "models/layers/recurrent_state.h"

namespace outrider {

RecurrentShape RecurrentState::shape_on(int rank, int ranks) const {
  RecurrentShape own = whole;
  for (int* count : {&own.channels, &own.heads, &own.key_heads})
    *count = *count / bands() * bands_on(rank, ranks).count;
  return own;
}

std::vector<int> RecurrentState::entries_on(const Rank& rank, std::span<const int> sections) const {
  std::vector<int> entries;
  for (const parallel::Range range :
       parallel::shard_sections(sections, bands(), bands_on(rank.index(), rank.count()))) {
    for (int entry = range.first; entry < range.end(); ++entry) entries.push_back(entry);
  }
  return entries;
}

}  // namespace outrider
