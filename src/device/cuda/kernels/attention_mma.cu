#include <algorithm>

#include "device/cuda/instructions.h"
#include "device/cuda/kernels/attention_pipeline.h"
#include "device/cuda/kernels/attention_queries.h"

// Flash attention on mma.sync, with scores, weights and sums in registers. A warp takes a tile of queries through all
// of a task's positions. With many queries each warp has a tile of its own, as in FlashAttention-2. With few, or with
// large heads, several warps work out the same weights and divide the features of the values. A query's arithmetic is
// the same either way, and so are its bits.
namespace outrider::cuda {
namespace {

// The driver takes this much shared memory for each block.
constexpr int kReservedBytes = 1 << 10;
// A lane has a sum and a total for every second one, and 128 registers to hold them.
constexpr int kMostWarpFeatures = 128;

struct FlashArgs {
  AttentionArgs attention;
  std::int64_t stages;
};

constexpr int fewest_sharing_warps(int depth) { return divide_up(depth, kMostWarpFeatures); }

// `Warps` share each tile of queries.
template <typename T, int Depth, int Warps>
class WarpAttention {
  using Pipeline = SpanPipeline<T, Depth>;
  static constexpr int kSpan = Pipeline::kSpan;
  static constexpr int kFeatures = Depth / Warps;
  // Tiles of `mma`'s results, which are 8 wide. Element 2r + c is in the lane's row r, and its column c.
  using Scores = float[kSpan / 8][4];
  using Sums = float[kFeatures / 8][4];
  using Weights = unsigned[kSpan / kTile][4];

 public:
  __device__ __forceinline__ WarpAttention(const AttentionArgs& args, const AttentionTask& task, int head)
      : args_(args), task_(task), head_(head) {}

  __device__ __forceinline__ void run(int stages) {
    const int begin = task_.begin / kSpan * kSpan;
    const int end = task_.end;
    Pipeline pipeline(args_, task_, head_, stages);
    pipeline.start(begin);
    const QueryTile<T, Depth, Warps> queries(args_, task_, head_, first_query(), Pipeline::bytes_for(stages));
#pragma unroll
    for (int row = 0; row < kLaneRows; ++row) {
      if (has_query(row)) rows_[row] = args_.row(query_at(row).row);
    }

    const bool has_queries = first_query() < task_.queries;  // The other warps only copy.
    for (int position = begin; position < end; position += kSpan) {
      Weights weights = {};
      const std::byte* keys = pipeline.keys_at(position);
      if (has_queries) {
        Scores scores = {};
        const auto* scales = reinterpret_cast<const Scales*>(keys + Pipeline::kScalesOffset) + tile_column();
        multiply_keys(queries, keys, scores);
        finish_scores(queries, scales, position, scores);
        weigh(scores, scales, weights);
      }
      const std::byte* values = pipeline.values_at(position);
      if (!has_queries) continue;
      add_values(weights, values);
      if (position + kSpan >= end || (position + kSpan) % kSegmentPositions == 0) close_segment();
    }
    write_results();
  }

 private:
  static __device__ __forceinline__ int first_query() { return warp_index() / Warps * kTile; }
  static __device__ __forceinline__ int first_feature() { return warp_index() % Warps * kFeatures; }
  __device__ __forceinline__ bool has_query(int row) const { return first_query() + tile_row(row) < task_.queries; }
  __device__ __forceinline__ Query query_at(int row) const {
    return {args_, task_, head_, first_query() + tile_row(row)};
  }

  // Calls visit(element, row, column) with one of the lane's rows, and a column that counts from its first.
  template <int Tiles, typename Visit>
  static __device__ __forceinline__ void for_each_element(float (&tiles)[Tiles][4], const Visit& visit) {
#pragma unroll
    for (int tile = 0; tile < Tiles; ++tile) {
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(tiles[tile][i], i / 2, tile * 8 + i % 2);
    }
  }

  static __device__ __forceinline__ void multiply_keys(const QueryTile<T, Depth, Warps>& queries, const std::byte* keys,
                                                       Scores& scores) {
    const int lane = lane_index();
    const int own = (lane / 16 * 8 + lane % 8) * Pipeline::kLineBytes + lane / 8 % 2 * kChunkBytes;
#pragma unroll
    for (int step = 0; step < Depth / kTile; ++step) {
      const uint4 fragment = queries.fragment(step);
      const unsigned left[] = {fragment.x, fragment.y, fragment.z, fragment.w};
#pragma unroll
      for (int tile = 0; tile < kSpan / 8; tile += 2) {
        const int offset = tile * 8 * Pipeline::kLineBytes + step * kTile * 2;
        unsigned right[4];
        load_matrices(right, keys + own + offset);
        mma<T>(scores[tile], left, right[0], right[1]);
        mma<T>(scores[tile + 1], left, right[2], right[3]);
      }
    }
  }

  // Scales, caps and masks. Most spans of a prompt are seen whole.
  __device__ __forceinline__ void finish_scores(const QueryTile<T, Depth, Warps>& queries, const Scales* scales,
                                                int position, Scores& scores) const {
    for_each_element(scores, [&](float& score, int row, int column) {
      score *= queries.scale(row);
      if constexpr (kIsScaled<T>) score *= scales[column].key;
    });
    if (args_.cap.limit != 0)
      for_each_element(scores, [&](float& score, int, int) { score = capped(score, args_.cap); });
    if (position >= max(rows_[0].begin, rows_[1].begin) && position + kSpan <= min(rows_[0].end, rows_[1].end)) return;
    const int first = position + tile_column();
    for_each_element(scores, [&](float& score, int row, int column) {
      if (column < rows_[row].begin - first || column >= rows_[row].end - first) score = -kInfinity;
    });
  }

  // Positions that a query does not see get exactly zero, so its sums are the same whatever shares its task.
  __device__ __forceinline__ void weigh(Scores& scores, const Scales* scales, Weights& weights) {
    float maxima[] = {segment_[0].maximum, segment_[1].maximum};
    for_each_element(scores, [&](float score, int row, int column) {
      if constexpr (kIsScaled<T>) score += scales[column].value_exponent();
      maxima[row] = fmaxf(maxima[row], score);
    });
    float rescales[kLaneRows];
#pragma unroll
    for (int row = 0; row < kLaneRows; ++row) {
      const float maximum = reduce_lanes<kRowLanes>(maxima[row], Larger{});
      rescales[row] = exp2_flushed(segment_[row].maximum - maximum);
      segment_[row] = {maximum, segment_[row].total * rescales[row]};
    }
    for_each_element(scores, [&](float& score, int row, int column) {
      score = exp2_flushed(score - segment_[row].maximum);
      segment_[row].total += score;
      if constexpr (kIsScaled<T>) score *= scales[column].value;
    });
    // Two tiles of results have the layout of one left operand.
#pragma unroll
    for (int tile = 0; tile < kSpan / 8; ++tile) {
      const int word = tile % 2 * 2;
      weights[tile / 2][word] = narrow_two<T>(scores[tile][0], scores[tile][1]);
      weights[tile / 2][word + 1] = narrow_two<T>(scores[tile][2], scores[tile][3]);
    }
    for_each_element(sums_, [&](float& sum, int row, int) { sum *= rescales[row]; });
  }

  __device__ __forceinline__ void add_values(const Weights& weights, const std::byte* values) {
    const int own = lane_index() % 16 * Pipeline::kLineBytes + lane_index() / 16 * kChunkBytes + first_feature() * 2;
#pragma unroll
    for (int step = 0; step < kSpan / kTile; ++step) {
#pragma unroll
      for (int tile = 0; tile < kFeatures / 8; tile += 2) {
        const int offset = step * kTile * Pipeline::kLineBytes + tile * kChunkBytes;
        unsigned right[4];
        load_matrices<true>(right, values + own + offset);
        mma<T>(sums_[tile], weights[step], right[0], right[1]);
        mma<T>(sums_[tile + 1], weights[step], right[2], right[3]);
      }
    }
  }

  __device__ __forceinline__ void close_segment() {
    Blend blends[kLaneRows];
#pragma unroll
    for (int row = 0; row < kLaneRows; ++row) {
      blends[row] = merge(all_[row], {segment_[row].maximum, reduce_lanes<kRowLanes>(segment_[row].total, Add{})});
      segment_[row] = {};
    }
    for_each_element(sums_, [&](float& sum, int row, int column) {
      float& total = totals_[column / 8][row * 2 + column % 2];
      total = blends[row](total, sum);
      sum = 0;
    });
  }

  __device__ __forceinline__ void write_results() {
#pragma unroll
    for (int row = 0; row < kLaneRows; ++row) {
      if (!has_query(row)) continue;
      const Query query = query_at(row);
      write_sums(args_, task_, query, args_.row(query.row), all_[row], [&](const auto& write) {
        for_each_element(totals_, [&](float total, int its_row, int column) {
          if (its_row == row) write(first_feature() + tile_column() + column, total);
        });
      });
    }
  }

  const AttentionArgs& args_;
  const AttentionTask& task_;
  int head_;
  AttentionRow rows_[kLaneRows];
  Weighing segment_[kLaneRows];  // Its total is of this lane's columns alone.
  Weighing all_[kLaneRows];
  Sums sums_ = {};    // Of the current segment.
  Sums totals_ = {};  // Of those before it.
};

template <typename T, int Depth>
__global__ void __launch_bounds__(kAttentionThreads, kMmaAttentionBlocks) flash_kernel(const FlashArgs args) {
  constexpr int kFewest = fewest_sharing_warps(Depth);
  const auto stages = static_cast<int>(args.stages);
  for_each_task<16>(args.attention, [&](const AttentionTask& task, int head) {
    if (kFewest == kAttentionWarps || task.queries <= kTile) {
      WarpAttention<T, Depth, kAttentionWarps>(args.attention, task, head).run(stages);
    } else {
      WarpAttention<T, Depth, kFewest>(args.attention, task, head).run(stages);
    }
  });
}

// With as many stages as leave room for the resident blocks, and at least two.
template <typename T, int Depth = 64>
Launch launch_for(const AttentionArgs& args, int blocks, const GpuTraits& gpu) {
  if constexpr (Depth < kMostHeadDim) {
    if (args.cache.depth > Depth) return launch_for<T, 2 * Depth>(args, blocks, gpu);
  }
  using Pipeline = SpanPipeline<T, Depth>;
  constexpr int kFewest = fewest_sharing_warps(Depth);
  const auto bytes_for = [](int stages) {
    return Pipeline::bytes_for(stages) + kAttentionWarps / kFewest * QueryTile<T, Depth, kFewest>::kSharedBytes;
  };
  int stages = Pipeline::kMostStages;
  while (stages > 2 && kMmaAttentionBlocks * (bytes_for(stages) + kReservedBytes) > gpu.shared_bytes + kReservedBytes) {
    --stages;
  }
  return {&flash_kernel<T, Depth>, dim3(blocks), kAttentionThreads, bytes_for(stages), FlashArgs{args, stages}};
}

}  // namespace

bool attends_by_mma(const CacheView& cache, const GpuTraits& gpu) {
  return gpu.uses_mma && cache.operand != Element::kFloat32 && !cache.is_latent() &&
         (cache.halves == 1 || cache.depth > kMostHeadDim / 2);
}

int widest_mma_task(const CacheView& cache) { return kAttentionWarps / fewest_sharing_warps(cache.depth) * kTile; }

Launch attend_by_mma(const AttentionArgs& args, int blocks, const GpuTraits& gpu) {
  return args.cache.operand == Element::kBFloat16 ? launch_for<__nv_bfloat16>(args, blocks, gpu)
                                                  : launch_for<__half>(args, blocks, gpu);
}

}  // namespace outrider::cuda
