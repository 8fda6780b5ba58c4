#pragma once

#include <cuda_pipeline.h>

#include "device/cuda/kernels/cache_codes.h"
#include "device/cuda/kernels/softmax.h"
#include "device/cuda/kernels/tensor_core.h"

namespace outrider::cuda {

inline constexpr int kNoSlot = -1;
// The lanes that copy one key or value. Together they read 128 contiguous bytes, a whole cache line.
inline constexpr int kLineLanes = 8;

// A slot whose block may still be on its way from the table, as nothing waits for it before `resolve`.
struct PendingSlot {
  __device__ __forceinline__ int resolve(const AttentionArgs& args) const { return block * args.block_size + offset; }

  int block = 0;
  int offset = kNoSlot;
};

// Where a task finds a position. A branch and its ancestors come in order of position, as a chain would.
__device__ __forceinline__ PendingSlot find_slot(const AttentionArgs& args, const AttentionTask& task, int position) {
  if (position < task.begin || position >= task.end) return {};
  const int shift = FutureInt{0, task.shift}.resolve(args.futures);
  if (const int along = position - shift - task.path_begin; along >= 0) {
    if (along >= task.path_rows) return {};
    position = args.work->paths[task.path + along] + shift;
  }
  return {task.blocks[position / args.block_size * args.layer_groups + args.layer_group], position % args.block_size};
}

// What does not exist gets zeros, since what lies in shared memory may not be finite.
__device__ __forceinline__ void copy_chunk(void* target, const void* source, bool exists) {
  if (exists) {
    __pipeline_memcpy_async(target, source, kChunkBytes);
  } else {
    *static_cast<uint4*>(target) = {};
  }
}

__device__ __forceinline__ void copy_scales(const CacheView& cache, int head, int slot, Scales* target) {
  if (slot == kNoSlot) {
    *target = {};
    return;
  }
  const float* source = cache.scales + cache.index(head, slot);
  __pipeline_memcpy_async(&target->key, source, sizeof(float));
  __pipeline_memcpy_async(&target->value, source + cache.vectors - 1, sizeof(float));
}

// Gathers the keys, or the values, of a span of positions into shared memory. Any slot may hold any position, so the
// size of blocks makes no difference. The whole block must call each method.
template <typename T>
class SpanLoader {
 public:
  // `part` is 0 for keys and 1 for values.
  __device__ __forceinline__ SpanLoader(const CacheView& cache, int head, int part, int span, T* lines)
      : cache_(cache), head_(head), part_(part), span_(span), lines_(lines) {}

  __device__ __forceinline__ const T* lines() const { return lines_; }
  __device__ __forceinline__ int stride() const { return cache_.depth + kLinePadding / static_cast<int>(sizeof(T)); }

  // Keys bring their positions' `scales` along.
  __device__ __forceinline__ void start(const int* slots, Scales* scales = nullptr) const {
    const int chunks = cache_.depth * size_of(cache_.stored) / kChunkBytes;
    const int chunk_values = is_coded() ? kChunkBytes : kChunkBytes / static_cast<int>(sizeof(T));
    for (int line = thread_index() / kLineLanes; line < span_; line += kAttentionThreads / kLineLanes) {
      const int slot = slots[line];
      const std::byte* source = cache_.vector(cache_.index(head_, max(slot, 0)) + part_);
      for (int chunk = thread_index() % kLineLanes; chunk < chunks; chunk += kLineLanes) {
        copy_chunk(lines_ + line * stride() + chunk * chunk_values, source + cache_.reach(chunk * kChunkBytes),
                   slot != kNoSlot);
      }
    }
    if (kIsScaled<T> && part_ == 0 && thread_index() < span_) {
      copy_scales(cache_, head_, slots[thread_index()], scales + thread_index());
    }
    __pipeline_commit();
  }

  // If another span was started after this one, that may still be on its way afterwards.
  __device__ __forceinline__ void finish(bool is_followed) const {
    is_followed ? __pipeline_wait_prior(1) : __pipeline_wait_prior(0);
    if (is_coded()) widen();
    __syncthreads();
  }

 private:
  __device__ __forceinline__ bool is_coded() const { return kIsScaled<T> && cache_.is_coded(); }

  // A chunk of codes was put where its values belong, by the thread that now widens it in place.
  __device__ __forceinline__ void widen() const {
    for (int line = thread_index() / kLineLanes; line < span_; line += kAttentionThreads / kLineLanes) {
      for (int chunk = thread_index() % kLineLanes; chunk < cache_.depth / kChunkBytes; chunk += kLineLanes) {
        auto* values = reinterpret_cast<uint4*>(lines_ + line * stride() + chunk * kChunkBytes);
        const uint4 codes = *values;
        values[0] = decode_eight(cache_.stored, {codes.x, codes.y});
        values[1] = decode_eight(cache_.stored, {codes.z, codes.w});
      }
    }
  }

  const CacheView& cache_;
  int head_;
  int part_;
  int span_;
  T* lines_;
};

}  // namespace outrider::cuda
