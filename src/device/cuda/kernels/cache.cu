#include <algorithm>

#include "device/cuda/kernels/cache.h"
#include "device/cuda/kernels/cache_codes.h"
#include "device/cuda/kernels/norm.h"

namespace outrider::cuda {
namespace {

constexpr int kHeadsPerBlock = 4;
constexpr int kPathsPerBlock = 8;

// One head of one row, which a warp holds in shared memory so that its lanes can pair any two features.
class Head {
 public:
  __device__ __forceinline__ Head(float* memory, const Rows& rows, int head, int size) : values_(memory), size_(size) {
    const float* source = rows.row(block_index()) + head * size;
    for (int i = lane_index(); i < size; i += kWarp) values_[i] = source[i];
  }

  __device__ __forceinline__ void normalize(const NormView& norm) {
    if (norm.kind == NormView::Kind::kNone) return;
    const Normalizer normalized(norm, size_, [&](const auto& term) {
      float sum = 0;
      for (int i = lane_index(); i < size_; i += kWarp) sum += term(values_[i]);
      return reduce_lanes(sum, Add{});
    });
    for (int i = lane_index(); i < size_; i += kWarp) values_[i] = normalized(values_[i], i);
  }

  __device__ __forceinline__ void rotate(const CacheWriteArgs& args) {
    const Rows& rotation = args.rotation;
    const int pairs = rotation.width / 2;
    __syncwarp();
    for (int i = lane_index(); i < pairs; i += kWarp) {
      const float* turn = rotation.row(block_index()) + i;
      float* first = values_ + args.first_rotated + (args.interleaved != 0 ? 2 * i : i);
      float* second = first + (args.interleaved != 0 ? 1 : pairs);
      const float x = *first;
      const float y = *second;
      *first = x * turn[0] - y * turn[pairs];
      *second = y * turn[0] + x * turn[pairs];
    }
    __syncwarp();
  }

  // NaN if any value is.
  __device__ __forceinline__ float largest_magnitude() const {
    unsigned largest = 0;
    for (int i = lane_index(); i < size_; i += kWarp) largest = Larger{}(largest, magnitude_bits(values_[i]));
    return __uint_as_float(reduce_lanes(largest, Larger{}));
  }

  __device__ __forceinline__ bool fits() const { return largest_magnitude() <= 0x1p127F; }

  // All zeros but the last feature.
  __device__ __forceinline__ void clear(float last = 0) {
    for (int i = lane_index(); i < size_; i += kWarp) values_[i] = i + 1 < size_ ? 0 : last;
  }

  __device__ __forceinline__ void store(const Rows& rows, int head) const {
    float* target = rows.row(block_index()) + head * size_;
    for (int i = lane_index(); i < size_; i += kWarp) target[i] = values_[i];
  }

  __device__ __forceinline__ void store(const CacheView& cache, std::size_t index) const {
    if (cache.stored == Element::kFloat32) return store_as<float>(cache, index);
    if (cache.stored == Element::kBFloat16) return store_as<__nv_bfloat16>(cache, index);
    const float largest = largest_magnitude();
    if (cache.stored == Element::kFloat16) {
      const HalfScaling scaling = half_scaling(__float_as_uint(largest));
      if (lane_index() == 0) cache.scales[index] = scaling.scale;
      return store_as<__half>(cache, index, scaling.factor);
    }
    // What is not finite shows in the scale alone.
    const float factor = largest > 1e-30F && largest < kInfinity ? largest_code(cache.stored) / largest : 0;
    store_each<unsigned char>(cache, index,
                              [&](float value) { return encode(cache.stored, factor > 0 ? value * factor : 0); });
    if (lane_index() == 0) cache.scales[index] = largest / largest_code(cache.stored);
  }

 private:
  // With the padding, where another view may have left anything.
  template <typename T, typename Convert>
  __device__ __forceinline__ void store_each(const CacheView& cache, std::size_t index, const Convert& convert) const {
    for (int i = lane_index(); i < cache.depth; i += kWarp) {
      *reinterpret_cast<T*>(cache.vector(index) + cache.reach(i * static_cast<int>(sizeof(T)))) =
          convert(i < size_ ? values_[i] : 0);
    }
  }

  template <typename T>
  __device__ __forceinline__ void store_as(const CacheView& cache, std::size_t index, float factor = 1) const {
    store_each<T>(cache, index, [&](float value) { return narrow<T>(value * factor); });
  }

  float* values_;
  int size_;
};

// The grid is [row][heads]. A warp takes a key and its value, or a query.
__global__ void __launch_bounds__(kHeadsPerBlock* kWarp) write_kernel(const CacheWriteArgs args) {
  const RowPlace place = args.places[blockIdx.x];
  if (place.table.blocks == nullptr) return;
  const CacheView& cache = args.cache;
  const int size = cache.head_dim;
  const int head = static_cast<int>(blockIdx.y) * kHeadsPerBlock + warp_index();
  float* memory = shared_at<float>(0) + warp_index() * 2 * size;
  if (head >= cache.heads) {
    if ((head - cache.heads) * size >= args.queries.width) return;
    Head query(memory, args.queries, head - cache.heads, size);
    query.normalize(args.query_norm);
    query.rotate(args);
    query.store(args.queries, head - cache.heads);
    return;
  }
  const std::size_t index =
      cache.index(head, place.table.slot_of(args.layer_group, place.position.resolve(args.futures)));
  Head key(memory, args.keys, head, size);
  key.normalize(args.key_norm);
  key.rotate(args);
  // Attention multiplies the values of slots that a row does not see by zero, which is harmless only if they are
  // finite. So a value that cannot be stored is replaced, and its key gets a NaN: rows that do see it still fail.
  constexpr float kSpoiled = std::numeric_limits<float>::quiet_NaN();
  if (cache.is_latent()) {
    if (!key.fits()) key.clear(kSpoiled);
    return key.store(cache, index);
  }
  Head value(memory + size, args.values, head, size);
  value.normalize(args.value_norm);
  if (!value.fits()) {
    value.clear();
    key.clear(kSpoiled);
  }
  key.store(cache, index);
  value.store(cache, index + 1);
}

__device__ __forceinline__ void copy_entry(const CacheView& cache, std::size_t from, std::size_t to) {
  for (int i = lane_index(); i < cache.vectors * cache.vector_bytes() / kChunkBytes; i += kWarp) {
    reinterpret_cast<uint4*>(cache.vector(to))[i] = reinterpret_cast<const uint4*>(cache.vector(from))[i];
  }
  if (cache.scales != nullptr && lane_index() < cache.vectors)
    cache.scales[to + lane_index()] = cache.scales[from + lane_index()];
}

// The grid is [paths][head], and a warp takes a path. A node's row lies at or after its position, so ascending moves
// overwrite nothing that is still to move.
__global__ void __launch_bounds__(kPathsPerBlock* kWarp) keep_kernel(const KeepPathsArgs args) {
  const int number = block_index() * kPathsPerBlock + warp_index();
  if (number >= args.count) return;
  const KeepPathsOp::Path path = args.paths[number];
  for (int step = 1; path.tree.nodes > 0 && step <= args.futures[path.tree.accepted()]; ++step) {
    const int node = args.futures[path.tree.node(step)];
    for (int group = 0; node != step && group < args.layer_groups; ++group) {
      const auto index = [&](int offset) {
        return args.cache.index(static_cast<int>(blockIdx.y), path.table.slot_of(group, path.position + offset));
      };
      copy_entry(args.cache, index(node), index(step));
    }
  }
}

}  // namespace

Launch write_heads(const CacheWriteArgs& args) {
  const int heads = args.cache.heads + args.queries.width / args.cache.head_dim;
  return {&write_kernel, dim3(args.keys.count, divide_up(heads, kHeadsPerBlock)), kHeadsPerBlock * kWarp,
          kHeadsPerBlock * 2 * args.cache.head_dim * static_cast<int>(sizeof(float)), args};
}

Launch keep_paths(const KeepPathsArgs& args) {
  return {&keep_kernel, dim3(divide_up(args.count, kPathsPerBlock), args.cache.heads),
          std::min(args.count, kPathsPerBlock) * kWarp, 0, args};
}

}  // namespace outrider::cuda
