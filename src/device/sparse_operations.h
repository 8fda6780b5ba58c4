#pragma once

#include <cstdint>
#include <span>

#include "device/buffer.h"
#include "device/forward_batch.h"
#include "device/paged_tensor.h"

// The operations on paged tensors. Each takes all the rows of its batch, and leaves those of padding alone. A row reads
// what its sequence has cached, and what its ancestors and it have written before.
namespace outrider {

// Stores each row's vectors in its slot. With a ratio, they are its latest entry, of which the slot gets its piece.
struct PagedWriteOp {
  Rows source;
  PagedTensor tensor;
  const PagedBatch* batch = nullptr;
};

// Gives each row its latest entry: the pool of the last whole run of `ratio` positions, or zeros if there is none.
struct PoolOp {
  // With one vector, the pool is their mean. With two, the second has scores, whose softmax over the run weighs the
  // first, feature by feature. With four, runs overlap: the first and third count in the next run's pool, and the
  // second and fourth in their own run's.
  PagedTensor tokens;
  int ratio = 1;
  const float* score_bias = nullptr;  // On the device. For each place in a run, a row as wide as all the scores.
  Rows output;
  const PagedBatch* batch = nullptr;

  // How many positions a row may read.
  static constexpr int window(int ratio, bool overlaps) { return (overlaps ? 3 : 2) * ratio - 1; }
};

// What a row can see of a tensor: the entries that are complete at its position.
struct PagedEntries {
  PagedTensor tensor;
  Rows latest;  // Only for a tensor with a ratio.
};

// Chooses for each row the entries with the highest sum over heads of weight * relu(query . key). The earliest win
// among equals, and NaN is the lowest.
struct IndexOp {
  static constexpr int kMostChosen = 4096;

  Rows queries;
  Rows weights;  // Empty is ones.
  PagedEntries keys;
  Rows chosen;  // Int32: how many there are, and then up to width - 1 entries, in ascending order.
  const PagedBatch* batch = nullptr;
};

// Each row attends to some entries of one tensor, and to its latest positions in another. Either may have no memory.
struct SparseAttentionOp {
  static constexpr int kMostKeyDim = 1024;
  static constexpr int kMostValueDim = 512;

  Rows queries;
  PagedEntries entries;
  Rows chosen;  // From an IndexOp. Empty is all.
  int run = 1;  // Each choice is of so many consecutive entries. Those after the last whole run are seen too.
  PagedTensor recent;
  int window = 0;  // Of `recent`, with the row itself.
  // The vectors are the heads' keys and then their values. If `latent_dim` is not zero there is only one key instead,
  // and the value is so many of its first features.
  int kv_heads = 1;
  int latent_dim = 0;
  float scale = 1;
  const float* sinks = nullptr;  // As in AttentionOp.
  Rows output;
  const PagedBatch* batch = nullptr;

  constexpr int key_dim() const { return window > 0 ? recent.dim : entries.tensor.dim; }
  constexpr int value_dim() const { return latent_dim > 0 ? latent_dim : key_dim(); }
};

// Stores each row's token, and hashes the n-grams that end in it, for n from 2. An n-gram's hash is the exclusive or of
// its tokens, from the last one back, each times its multiplier. The boundary stands for all that is before one.
struct HashNgramsOp {
  PagedTensor tokens;  // Of one int32.
  TokenId boundary = 0;
  std::span<const std::uint64_t> multipliers;
  std::span<const int> moduli;  // Equally many for each n.
  Rows output;                  // Int32: a hash for each modulus. Rows of padding get zeros.
  const PagedBatch* batch = nullptr;
};

// output += silu(a causal convolution of each feature), with zeros before the sequence.
struct DilatedConvolutionOp {
  PagedTensor inputs;
  const float* weights = nullptr;  // On the device, as [tap][feature]. The last tap is on the row itself.
  int taps = 0;
  int dilation = 1;
  Rows output;
  const PagedBatch* batch = nullptr;
};

}  // namespace outrider
