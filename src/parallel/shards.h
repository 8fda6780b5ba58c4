#pragma once

#include <span>
#include <vector>

#include "device/device.h"

// Which part of a matrix, an adapter or a cache each rank holds.
namespace outrider::parallel {

struct Range {
  int first = 0;
  int count = 0;

  int end() const { return first + count; }
  bool operator==(const Range&) const = default;
};

// One of `ranks` consecutive parts of `size`, which differ by at most one `unit`. Any may be empty.
Range shard_of(int size, int rank, int ranks, int unit = 1);

// The columns of some bands, where each of the sections is cut into `bands` equal ones.
std::vector<Range> shard_sections(std::span<const int> sections, int bands, Range own);

// In features. With more ranks than key heads, several ranks repeat a key head and divide its queries.
struct HeadShard {
  Range queries;
  Range keys;
};

HeadShard shard_heads(const HeadShape& heads, int rank, int ranks);
HeadShard shard_heads(const CacheShape& shape, int rank, int ranks);
CacheShape cut_cache(const CacheShape& shape, const HeadShard& shard);

struct Shard {
  struct Piece {
    int part = 0;
    Range rows;
  };

  std::vector<Piece> pieces;   // They become the parts of the rank's own weight.
  std::vector<Range> columns;  // Where its outputs belong among the whole weight's.
  Range inputs;
  bool adds_bias = true;

  int outputs() const;
  bool is_empty() const { return pieces.empty(); }
};

// One for each rank.
std::vector<Shard> plan_shards(const WeightSpec& spec, int ranks);
// Reads nothing: the result's tensors are views.
WeightSpec cut_weight(const WeightSpec& spec, const Shard& shard);
UpdateSpec cut_update(const UpdateSpec& spec, const Shard& shard);

}  // namespace outrider::parallel
