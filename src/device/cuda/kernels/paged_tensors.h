#pragma once

#include "device/cuda/kernels/launch.h"
#include "device/history.h"

// The kernels on paged tensors, as their operations say. In all, the first index of the grid is the row.
namespace outrider::cuda {

struct BatchPaths {
  const RowPath* paths;
  const int* futures;
};

struct PagedWriteArgs {
  BatchPaths batch;
  Rows source;
  PagedTensor tensor;
};

struct PoolArgs {
  BatchPaths batch;
  PagedTensor tokens;
  const float* score_bias;
  Rows output;
  std::int64_t ratio;
};

struct HashNgramsArgs {
  BatchPaths batch;
  PagedTensor tokens;
  const FutureInt* row_tokens;
  const std::uint64_t* multipliers;
  const int* moduli;
  Rows output;
  TokenId boundary;
  int moduli_each;
};

struct DilatedConvolutionArgs {
  BatchPaths batch;
  PagedTensor inputs;
  const float* weights;
  Rows output;
  int taps;
  int dilation;
};

struct KeepTensorPathsArgs {
  const PagedTensor* tensors;
  const KeepPathsOp::Path* paths;
  const int* futures;
  int tensor_count;
  int path_count;
};

// An entry with its score, as an integer of the same order. Zero is no entry.
struct Candidate {
  unsigned rank;
  int entry;
};

struct IndexArgs {
  BatchPaths batch;
  Rows queries;
  Rows weights;
  PagedEntries keys;
  Rows chosen;
  // With few rows, several blocks share each one's entries, and leave their best here for `choose_among_candidates`.
  Candidate* candidates;
  std::int64_t shares;
};

// A launch has no room for these, so they are staged.
struct SparseSources {
  PagedEntries entries;
  PagedTensor recent;
};

struct SparseAttentionArgs {
  BatchPaths batch;
  Rows queries;
  const SparseSources* sources;
  Rows chosen;
  const float* sinks;
  Rows output;
  int run;
  int window;
  int kv_heads;
  int key_dim;
  int latent_dim;
  float scale;
};

Launch write_pieces(const PagedWriteArgs& args);
Launch pool_runs(const PoolArgs& args);
Launch write_tokens(const HashNgramsArgs& args);
Launch hash_ngrams(const HashNgramsArgs& args);
Launch convolve_dilated(const DilatedConvolutionArgs& args);
Launch keep_tensor_slots(const KeepTensorPathsArgs& args);
Launch score_entries(const IndexArgs& args);
Launch choose_among_candidates(const IndexArgs& args);
Launch attend_sparsely(const SparseAttentionArgs& args);

}  // namespace outrider::cuda
