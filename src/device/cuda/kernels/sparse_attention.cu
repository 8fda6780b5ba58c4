#include "device/cuda/kernels/pieces.h"

// A block takes some heads of one row that share a key head, and a warp takes one of them. The block gathers a few keys
// at a time into shared memory as float32, and each head adds them to its running softmax, in the order of SeenKeys.
namespace outrider::cuda {
namespace {

constexpr int kSparseHeads = 4;
constexpr int kSparseKeys = 8;
constexpr int kValuesPerLane = SparseAttentionOp::kMostValueDim / kWarp;

constexpr int value_dim_of(const SparseAttentionArgs& args) {
  return args.latent_dim > 0 ? args.latent_dim : args.key_dim;
}
constexpr int heads_per_key(const SparseAttentionArgs& args) {
  return args.queries.width / args.key_dim / args.kv_heads;
}
// A key, and any value.
constexpr int gathered_floats(const SparseAttentionArgs& args) { return (args.latent_dim > 0 ? 1 : 2) * args.key_dim; }

class RunningSoftmax {
 public:
  __device__ __forceinline__ void add(const SparseAttentionArgs& args, const float* query, const float* keys,
                                      int count) {
    const int stride = gathered_floats(args);
    float weights[kSparseKeys] = {};
    for (int i = lane_index(); i < args.key_dim; i += kWarp) {
#pragma unroll
      for (int key = 0; key < kSparseKeys; ++key) {
        if (key < count) weights[key] = fmaf(query[i], keys[key * stride + i], weights[key]);
      }
    }
    const float earlier = best_;
#pragma unroll
    for (int key = 0; key < kSparseKeys; ++key) {
      weights[key] = key < count ? reduce_lanes(weights[key], Add{}) * args.scale : -kInfinity;
      best_ = fmaxf(best_, weights[key]);
    }
    const float factor = expf(earlier - best_);
    total_ *= factor;
#pragma unroll
    for (float& weight : weights) total_ += weight = expf(weight - best_);
    const float* values = keys + stride - args.key_dim + lane_index();
#pragma unroll
    for (int i = 0; i < kValuesPerLane; ++i) {
      if (i * kWarp + lane_index() >= value_dim_of(args)) continue;
      sums_[i] *= factor;
#pragma unroll
      for (int key = 0; key < kSparseKeys; ++key) {
        if (key < count) sums_[i] = fmaf(weights[key], values[key * stride + i * kWarp], sums_[i]);
      }
    }
  }

  __device__ __forceinline__ void write(const SparseAttentionArgs& args, int head) const {
    const float sink = args.sinks != nullptr ? expf(args.sinks[head] - best_) : 0;
    const float inverse = total_ != 0 ? 1 / (total_ + sink) : 0;
    float* output = args.output.row(block_index()) + head * value_dim_of(args) + lane_index();
#pragma unroll
    for (int i = 0; i < kValuesPerLane; ++i) {
      if (i * kWarp + lane_index() < value_dim_of(args)) output[i * kWarp] = sums_[i] * inverse;
    }
  }

 private:
  float best_ = -kLargest;
  float total_ = 0;
  float sums_[kValuesPerLane] = {};
};

// The grid is [row][heads][key head].
__global__ void __launch_bounds__(kSparseHeads* kWarp, 2) sparse_attention_kernel(const SparseAttentionArgs args) {
  if (is_padding(args.batch)) return;
  const History history = own_history(args.batch);
  const int* chosen = args.chosen.width > 0 ? args.chosen.row<int>(block_index()) : nullptr;
  const SeenKeys seen(history, args.sources->entries.tensor, chosen, args.run, args.window);
  const auto kv_head = static_cast<int>(blockIdx.z);
  const int member = static_cast<int>(blockIdx.y) * kSparseHeads + warp_index();
  const int head = kv_head * heads_per_key(args) + member;
  float* keys = shared_at<float>(0);
  RunningSoftmax softmax;
  for (int first = 0; first < seen.count(); first += kSparseKeys) {
    const int count = min(seen.count() - first, int{kSparseKeys});
    for (int key = warp_index(); key < count; key += kSparseHeads) {
      const PagedEntries source =
          seen.is_recent(first + key) ? PagedEntries{args.sources->recent} : args.sources->entries;
      float* target = keys + key * gathered_floats(args);
      for (int part = 0; part * args.key_dim < gathered_floats(args); ++part) {
        for_each_feature(history, source, seen.entry(first + key), part * args.kv_heads + kv_head, lane_index(), kWarp,
                         [&](int feature, float value) { target[part * args.key_dim + feature] = value; });
      }
    }
    __syncthreads();
    if (member < heads_per_key(args))
      softmax.add(args, args.queries.row(block_index()) + head * args.key_dim, keys, count);
    __syncthreads();
  }
  if (member < heads_per_key(args)) softmax.write(args, head);
}

}  // namespace

Launch attend_sparsely(const SparseAttentionArgs& args) {
  return {&sparse_attention_kernel,
          dim3(args.queries.count, divide_up(heads_per_key(args), kSparseHeads), args.kv_heads), kSparseHeads * kWarp,
          kSparseKeys * gathered_floats(args) * static_cast<int>(sizeof(float)), args};
}

}  // namespace outrider::cuda
