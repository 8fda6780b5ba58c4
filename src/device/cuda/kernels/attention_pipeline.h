#pragma once

#include <cuda_pipeline.h>

#include <algorithm>

#include "device/cuda/kernels/span_loader.h"

namespace outrider::cuda {

// Streams a task's keys and values through a ring of stages in shared memory: a span's keys with both its scales, then
// its values, then the next span's keys. All stages but the one in use are in flight. Heads are padded with zeros to
// `Depth` features. The whole block must call each method.
template <typename T, int Depth>
class SpanPipeline {
 public:
  // A stage holds up to 16 KB, and a lane at most 32 scores.
  static constexpr int kSpan = std::min(kMostSpan, (8 << 10) / Depth);
  static constexpr int kLineBytes = 2 * Depth + kLinePadding;
  static constexpr int kScalesOffset = kSpan * kLineBytes;
  static constexpr int kStageBytes = kScalesOffset + (kIsScaled<T> ? kSpan * static_cast<int>(sizeof(Scales)) : 0);
  static constexpr int kMostStages = 4;
  // Slots are looked up so many spans ahead, which is one more than the copies reach.
  static constexpr int kLookahead = kMostStages / 2 + 1;
  static constexpr int kSlots = (kLookahead + 1) * kSpan;

  static constexpr int bytes_for(int stages) { return kSlots * static_cast<int>(sizeof(int)) + stages * kStageBytes; }

  // It takes the start of shared memory.
  __device__ __forceinline__ SpanPipeline(const AttentionArgs& args, const AttentionTask& task, int head, int stages)
      : args_(args), task_(task), head_(head), stages_(stages), end_(task.end) {}

  // `first` is a multiple of the span, and so are the positions below, which follow it in order.
  __device__ __forceinline__ void start(int first) {
    for (int i = thread_index(); i < kLookahead * kSpan; i += kAttentionThreads) {
      *slots_at(first + i) = find_slot(args_, task_, first + i).resolve(args_);
    }
    __syncthreads();
    for (int stage = 0; stage < stages_ - 1; ++stage) fetch(first, stage, stage);
  }

  // Each is valid until the next call of either.
  __device__ __forceinline__ const std::byte* keys_at(int position) {
    const std::byte* keys = advance(position, 0);
    if (thread_index() < kSpan) coming_slot_ = find_slot(args_, task_, position + kLookahead * kSpan + thread_index());
    return keys;
  }

  __device__ __forceinline__ const std::byte* values_at(int position) {
    if (thread_index() < kSpan) *slots_at(position + kLookahead * kSpan + thread_index()) = coming_slot_.resolve(args_);
    return advance(position, 1);
  }

 private:
  static constexpr int kLinesAtOnce = kAttentionThreads / kLineLanes;
  static constexpr int kChunks = 2 * Depth / kChunkBytes;  // Of a line, once it is widened.

  static __device__ __forceinline__ int* slots_at(int position) {
    return shared_at<int>(0) + (position & (kSlots - 1));
  }
  static __device__ __forceinline__ std::byte* stage_at(int stage) { return shared_at<std::byte>(bytes_for(stage)); }
  __device__ __forceinline__ bool is_coded() const { return kIsScaled<T> && args_.cache.is_coded(); }

  // A chunk of codes lands in one of the two that it widens to. Alternating between them avoids bank conflicts.
  static __device__ __forceinline__ int landing_of(int chunk) { return 2 * chunk + chunk / (kLineLanes / 2) % 2; }

  // For the oldest stage in flight. The instruction takes only constants.
  __device__ __forceinline__ void wait() const {
    static_assert(kMostStages == 4);
    if (stages_ == 4) return __pipeline_wait_prior(2);
    stages_ == 3 ? __pipeline_wait_prior(1) : __pipeline_wait_prior(0);
  }

  // The barrier both shows everyone the stage that has arrived, and frees the one before it.
  __device__ __forceinline__ const std::byte* advance(int position, int part) {
    wait();
    std::byte* lines = stage_at(stage_);
    if constexpr (kIsScaled<T>) {
      if (args_.cache.stored == Element::kFloat8E4M3) widen<Element::kFloat8E4M3>(lines);
      if (args_.cache.stored == Element::kFloat8E5M2) widen<Element::kFloat8E5M2>(lines);
      if (args_.cache.stored == Element::kInt8) widen<Element::kInt8>(lines);
    }
    __syncthreads();
    fetch(position, part + stages_ - 1, (stage_ == 0 ? stages_ : stage_) - 1);
    stage_ = stage_ + 1 == stages_ ? 0 : stage_ + 1;
    return lines;
  }

  // Starts copying what comes so many stages after the keys at `position`.
  __device__ __forceinline__ void fetch(int position, int ahead, int stage) const {
    const int first = position + ahead / 2 * kSpan;
    if (first < end_) {
      const int* slots = slots_at(first);
      is_coded() ? copy_lines<true>(slots, ahead % 2, stage_at(stage))
                 : copy_lines<false>(slots, ahead % 2, stage_at(stage));
      if (kIsScaled<T> && ahead % 2 == 0 && thread_index() < kSpan) {
        copy_scales(args_.cache, head_, slots[thread_index()],
                    reinterpret_cast<Scales*>(stage_at(stage) + kScalesOffset) + thread_index());
      }
    }
    __pipeline_commit();
  }

  template <bool Coded>
  __device__ __forceinline__ void copy_lines(const int* slots, int part, std::byte* lines) const {
    const int bytes = args_.cache.depth * (Coded ? 1 : 2);
    const int stride = args_.cache.vector_depth * (Coded ? 1 : 2);
    const int own = thread_index() % kLineLanes * kChunkBytes;
    const std::byte* first = args_.cache.entries + (args_.cache.index(head_, 0) + part) * stride + own;
#pragma unroll
    for (int i = 0; i < kSpan / kLinesAtOnce; ++i) {
      const int line = i * kLinesAtOnce + thread_index() / kLineLanes;
      const int slot = slots[line];
      // As unsigned numbers, these multiply in one instruction.
      const std::byte* source =
          first + std::size_t{static_cast<unsigned>(max(slot, 0))} * static_cast<unsigned>(2 * stride);
      for_own_chunks<Coded>([&](int chunk) {
        const int offset = chunk * kChunkBytes;
        const int landing = line * kLineBytes + (Coded ? landing_of(chunk) : chunk) * kChunkBytes;
        const std::byte* from =
            Depth == kMostHeadDim ? source - own + args_.cache.reach(offset) : source + (offset - own);
        copy_chunk(lines + landing, from, slot != kNoSlot && offset < bytes);
      });
    }
  }

  // A thread widens the codes that it copied itself, and so needs no barrier first.
  template <Element Stored>
  static __device__ __forceinline__ void widen(std::byte* lines) {
#pragma unroll
    for (int i = 0; i < kSpan / kLinesAtOnce; ++i) {
      const int offset = (i * kLinesAtOnce + thread_index() / kLineLanes) * kLineBytes;
      auto* chunks = reinterpret_cast<uint4*>(lines + offset);
      for_own_chunks<true>([&](int chunk) {
        const int landing = landing_of(chunk);
        const uint4 codes = chunks[landing];
        const uint2 low{codes.x, codes.y};
        const uint2 high{codes.z, codes.w};
        chunks[landing] = decode_eight(Stored, landing % 2 == 0 ? low : high);
        chunks[landing ^ 1] = decode_eight(Stored, landing % 2 == 0 ? high : low);
      });
    }
  }

  template <bool Coded, typename Visit>
  static __device__ __forceinline__ void for_own_chunks(const Visit& visit) {
    constexpr int kCount = Coded ? kChunks / 2 : kChunks;
#pragma unroll
    for (int first = 0; first < kCount; first += kLineLanes) {
      const int chunk = first + static_cast<int>(threadIdx.x % kLineLanes);
      if (chunk < kCount) visit(chunk);
    }
  }

  const AttentionArgs& args_;
  const AttentionTask& task_;
  int head_;
  int stages_;
  int end_;
  int stage_ = 0;  // The next to be used.
  PendingSlot coming_slot_;
};

}  // namespace outrider::cuda
