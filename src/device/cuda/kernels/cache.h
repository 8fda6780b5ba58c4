#pragma once

#include "device/cuda/kernels/rows.h"

namespace outrider::cuda {

inline constexpr int kMostHeadDim = 512;
// A latent cache's keys may be longer than its values.
inline constexpr int kMostLatentKey = 640;

// Keys and values as [head][slot][key, value][feature], so that a block of slots is one contiguous run. A view's
// head may lie in two of the memory's, the first of which has its scales.
struct CacheView {
  std::byte* entries = nullptr;
  float* scales = nullptr;  // As [head][slot][key, value], if the operand is float16.
  int slots = 0;
  int heads = 0;
  int head_dim = 0;
  int depth = 0;  // That, padded with zeros to whole tiles.
  int value_dim = 0;
  int vectors = 2;       // In a slot. A latent cache has the key alone.
  int halves = 1;        // Two for such a head.
  int vector_depth = 0;  // Of the memory's heads.
  Element stored = Element::kFloat32;
  Element operand = Element::kFloat32;  // What attention multiplies.

  constexpr bool is_latent() const { return vectors == 1; }
  constexpr bool is_coded() const { return size_of(stored) == 1; }
  constexpr int vector_bytes() const { return vector_depth * size_of(stored); }
  // Of a key. Its value is next.
  constexpr std::size_t index(int head, int slot) const {
    return vectors * (static_cast<std::size_t>(head) * halves * slots + slot);
  }
  constexpr std::byte* vector(std::size_t index) const { return entries + index * vector_bytes(); }
  // From the start of a key or a value to its byte `offset`.
  constexpr std::size_t reach(int offset) const {
    return offset < vector_bytes() ? offset : (static_cast<std::size_t>(vectors) * slots - 1) * vector_bytes() + offset;
  }
};

// Where a row is cached. Padding has no blocks.
struct RowPlace {
  BlockTableView table;
  FutureInt position;
};

struct CacheWriteArgs {
  CacheView cache;
  Rows queries;
  Rows keys;
  Rows values;
  Rows rotation;
  NormView query_norm;
  NormView key_norm;
  NormView value_norm;
  const RowPlace* places;
  const int* futures;
  std::int16_t layer_group;
  std::int16_t interleaved;
  int first_rotated;
};

struct KeepPathsArgs {
  CacheView cache;  // With the heads of all layers.
  const KeepPathsOp::Path* paths;
  const int* futures;
  int count;
  int layer_groups;
};

Launch write_heads(const CacheWriteArgs& args);
Launch keep_paths(const KeepPathsArgs& args);

}  // namespace outrider::cuda
