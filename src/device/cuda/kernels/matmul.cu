#include <cuda_pipeline.h>

#include <algorithm>

#include "device/cuda/kernels/matmul.h"
#include "device/cuda/kernels/matmul_epilogue.h"
#include "device/cuda/kernels/strips.h"

// The portable kernel multiplies any number of rows. An output's sum is always the same chain of 16 x 16 x 16 products,
// restarted at each segment, whether one block walks all segments or each has its own.
namespace outrider::cuda {
namespace {

struct BlockShape {
  int panels;
  int warp_strips;     // Each warp multiplies this many strips
  int warp_row_tiles;  // by this many tiles of rows.
  int row_warps;
  int stages;  // If shared memory allows.

  constexpr int strip_warps() const { return panels * kStrips / warp_strips; }
  constexpr int threads() const { return strip_warps() * row_warps * kWarp; }
  constexpr int rows() const { return row_warps * warp_row_tiles * kTile; }
};

constexpr BlockShape shape_of(Blocking blocking) {
  // Bound by memory. Blocks are small so that four or more share a multiprocessor, each with three units on their way:
  // 100 KB of 16-bit weights, or 28 KB of 4-bit ones, where an H100 needs about 20 KB to cover its latency.
  if (blocking == Blocking::kFewRows) return {1, 1, 1, 1, 4};
  // Still near that bound, but each weight is unpacked once for 64 rows.
  if (blocking == Blocking::kSomeRows) return {1, 1, 4, 1, 3};
  // Bound by arithmetic: 128 x 128. A warp's 32 x 64 sums take 64 registers, and the totals of earlier segments as many
  // again, which rules out a larger tile.
  return {2, 2, 4, 2, 4};
}

// Blocks that run together cover this many tiles of rows, so that both their inputs and their weights stay in cache.
constexpr int kRowTilesPerBand = 8;
// Beyond this, the segments' sums would be more traffic than the weights.
constexpr int kMostSplitRows = 256;

// The driver keeps this much of a multiprocessor's shared memory for each block. One block may have all the rest.
constexpr int kReservedBytes = 1 << 10;

// The instruction takes a constant, and the library's own search for it is much longer.
__device__ __forceinline__ void wait_for_oldest(int stages) {
  if (stages == 4) {
    __pipeline_wait_prior(2);
  } else if (stages == 3) {
    __pipeline_wait_prior(1);
  } else {
    __pipeline_wait_prior(0);
  }
}

// Byte offsets in a block's shared memory. The sums reuse the stages.
struct SharedLayout {
  static constexpr int kFlag = kLineNumberBytes;
  static constexpr int kFinishes = kFlag + 128;

  constexpr SharedLayout(BlockShape shape, int bits, int operand_size, int tail_bytes)
      : scratch(kFinishes + shape.rows() * static_cast<int>(sizeof(RowFinish))),
        first_stage(scratch + (bits == 0 ? shape.threads() / kWarp * shape.warp_strips * kExpandedBytes : 0)),
        unit_bytes(kTile * (line_bytes(bits) + kLinePadding) + tail_bytes),
        input_line_bytes(kUnitDepth * operand_size + kLinePadding),
        stage_bytes(shape.panels * unit_bytes + shape.rows() * input_line_bytes),
        sum_bytes(shape.rows() * (shape.panels * kPanelLanes + 4) * 4) {}
  SharedLayout(Blocking blocking, const WeightLayout& layout)
      : SharedLayout(shape_of(blocking), layout.bits, size_of(layout.operand), layout.tail_bytes()) {}

  int bytes(int stages) const { return first_stage + std::max(stages * stage_bytes, sum_bytes); }

  int scratch;  // Where warps expand indices.
  int first_stage;
  int unit_bytes;
  int input_line_bytes;
  int stage_bytes;
  int sum_bytes;
};

template <typename T, int Bits, bool Uneven, Blocking Choice>
class BlockProduct {
  using Core = TensorCore<T>;
  static constexpr int kPanels = shape_of(Choice).panels;
  static constexpr int kWarpStrips = shape_of(Choice).warp_strips;
  static constexpr int kWarpRowTiles = shape_of(Choice).warp_row_tiles;
  static constexpr int kStripWarps = shape_of(Choice).strip_warps();
  static constexpr int kThreads = shape_of(Choice).threads();
  static constexpr int kRows = shape_of(Choice).rows();
  static constexpr int kSize = sizeof(T);
  using Strips =
      std::conditional_t<Bits == 8 * kSize, FloatStrips<T, kWarpStrips>,
                         std::conditional_t<Bits == 0, IndexedStrips, CodeStrips<Bits, kWarpStrips, Uneven>>>;
  using Sums = typename Core::Sums[kWarpStrips][kWarpRowTiles];

 public:
  __device__ __forceinline__ BlockProduct(const MatmulArgs& args, const RowTile& rows, int first_panel)
      : args_(args),
        weights_(weights_of(args, rows)),
        shared_(shape_of(Choice), Bits, kSize, Bits == 8 * kSize ? 0 : args.layout.tail_bytes()),
        tile_{shared_at<float>(shared_.first_stage), rows.first_row, rows.rows, first_panel},
        warp_strip_(warp_index() % kStripWarps * kWarpStrips),
        warp_row_(warp_index() / kStripWarps * kWarpRowTiles * kTile) {}

  // Leaves the sums over some whole segments in shared memory.
  __device__ __forceinline__ const SumTile<kPanels>& multiply(int first_unit, int end_unit) {
    const int stages = args_.plan.stages;
    fetch_finishes();
    for (int stage = 0; stage < stages - 1; ++stage) fetch(first_unit + stage, end_unit, stage);
    const int scratch = Bits == 0 ? shared_.scratch + warp_index() * kWarpStrips * kExpandedBytes : 0;
    Strips strips(args_.layout, warp_strip_ % kStrips, shared_memory() + scratch);

    Sums totals;
    for_each_tile([&](int strip, int row) { Core::clear(totals[strip][row]); });
    int stage = 0;
    int free_stage = stages - 1;
    for (int unit = first_unit; unit < end_unit;) {
      Sums sums;
      for_each_tile([&](int strip, int row) { Core::clear(sums[strip][row]); });
      for (const int end = min(unit + args_.layout.segment_units, end_unit); unit < end; ++unit) {
        wait_for_oldest(stages);
        __syncthreads();  // This stage has arrived for all threads, and all have finished with the last.
        fetch(unit + stages - 1, end_unit, free_stage);
        add_unit(sums, strips, stage_at(stage));
        free_stage = stage;
        stage = stage + 1 == stages ? 0 : stage + 1;
      }
      for_each_tile([&](int strip, int row) {
#pragma unroll
        for (int i = 0; i < Core::Sums::num_elements; ++i) totals[strip][row].x[i] += sums[strip][row].x[i];
      });
    }
    __pipeline_wait_prior(0);
    __syncthreads();
    constexpr int kStride = SumTile<kPanels>::kStride;
    for_each_tile([&](int strip, int row) {
      float* corner = tile_.sums + (warp_row_ + row * kTile) * kStride + (warp_strip_ + strip) * kTile;
      Core::store_transposed(corner, totals[strip][row], kStride);
    });
    __syncthreads();
    return tile_;
  }

 private:
  template <typename Visit>
  static __device__ __forceinline__ void for_each_tile(const Visit& visit) {
#pragma unroll
    for (int strip = 0; strip < kWarpStrips; ++strip) {
#pragma unroll
      for (int row = 0; row < kWarpRowTiles; ++row) visit(strip, row);
    }
  }

  // Calls copy(index) for this thread's share of `Count` chunks.
  template <int Count, typename Copy>
  static __device__ __forceinline__ void for_each_chunk(const Copy& copy) {
#pragma unroll
    for (int first = 0; first < Count; first += kThreads) {
      if (first + kThreads <= Count || first + thread_index() < Count) copy(first + threadIdx.x);
    }
  }

  __device__ __forceinline__ std::byte* stage_at(int stage) const {
    return shared_memory() + shared_.first_stage + stage * shared_.stage_bytes;
  }

  __device__ __forceinline__ void fetch_finishes() const {
    if (args_.finishes == nullptr) {
      if (thread_index() < tile_.rows)
        shared_at<RowFinish>(SharedLayout::kFinishes)[thread_index()] = finish_of(args_, 0);
      return;
    }
    const auto* source = reinterpret_cast<const std::byte*>(args_.finishes + tile_.first_row);
    const int offset = thread_index() * kChunkBytes;
    static_assert(kRows * sizeof(RowFinish) <= kThreads * kChunkBytes && sizeof(RowFinish) % kChunkBytes == 0);
    if (offset < tile_.rows * static_cast<int>(sizeof(RowFinish))) {
      __pipeline_memcpy_async(shared_memory() + SharedLayout::kFinishes + offset, source + offset, kChunkBytes);
    }
  }

  // Starts to copy a unit of each panel, and the inputs for it. Past the end, it keeps the count of batches alone.
  __device__ __forceinline__ void fetch(int unit, int end_unit, int stage) const {
    if (unit < end_unit) {
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        fetch_weights(min(tile_.first_panel + panel, args_.layout.panels - 1), unit,
                      stage_at(stage) + panel * shared_.unit_bytes);
      }
      fetch_inputs(unit, stage_at(stage) + kPanels * shared_.unit_bytes);
    }
    __pipeline_commit();
  }

  __device__ __forceinline__ void fetch_weights(int panel, int unit, std::byte* target) const {
    constexpr int kLineChunks = line_bytes(Bits) / kChunkBytes;
    const std::byte* first = weights_ + panel * args_.layout.panel_bytes();
    if constexpr (Bits == 8 * kSize) {
      // A line gets a row of each strip, as though the floats were planes.
      constexpr int kRowChunks = kLineChunks / kStrips;
      const int row_bytes = args_.layout.depth() * kSize;
      const std::byte* rows = first + unit * kUnitDepth * kSize;
      return for_each_chunk<kTile * kLineChunks>([&](unsigned chunk) {
        const unsigned lane = chunk / kRowChunks % kStrips * kTile + chunk / kLineChunks;
        __pipeline_memcpy_async(target + (chunk + chunk / kLineChunks) * kChunkBytes,
                                rows + (lane * row_bytes + chunk % kRowChunks * kChunkBytes), kChunkBytes);
      });
    }
    if constexpr (Bits == 0) {
      fetch_indices(args_.layout, first, unit, thread_index(), target);
    } else {
      const std::byte* source = first + args_.layout.unit_offset(unit);
      for_each_chunk<kTile * kLineChunks>([&](unsigned chunk) {
        __pipeline_memcpy_async(target + (chunk + chunk / kLineChunks) * kChunkBytes, source + chunk * kChunkBytes,
                                kChunkBytes);
      });
      fetch_tail(args_.layout, first, unit, thread_index(), target + kTile * kSharedLineBytes<Bits>);
    }
  }

  // Rows past the last are left as they are: they reach only sums that nobody reads.
  __device__ __forceinline__ void fetch_inputs(int unit, std::byte* target) const {
    constexpr int kLineChunks = kUnitDepth * kSize / kChunkBytes;
    const auto row_bytes = static_cast<int>(args_.input_stride);
    const std::byte* source =
        args_.inputs + static_cast<std::size_t>(tile_.first_row) * row_bytes + unit * kUnitDepth * kSize;
    for_each_chunk<kRows * kLineChunks>([&](unsigned chunk) {
      const unsigned row = chunk / kLineChunks;
      if (static_cast<int>(row) >= tile_.rows) return;
      __pipeline_memcpy_async(target + (chunk + row) * kChunkBytes,
                              source + (row * row_bytes + chunk % kLineChunks * kChunkBytes), kChunkBytes);
    });
  }

  __device__ __forceinline__ void add_unit(Sums& sums, Strips& strips, const std::byte* stage) const {
    constexpr int kStride = kUnitDepth + kLinePadding / kSize;
    const std::byte* unit = stage + warp_strip_ / kStrips * shared_.unit_bytes;
    const T* inputs = reinterpret_cast<const T*>(stage + kPanels * shared_.unit_bytes) + warp_row_ * kStride;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      typename Core::Left weights[kWarpStrips];
#pragma unroll
      for (int strip = 0; strip < kWarpStrips; ++strip) strips.load(weights[strip], unit, strip, step);
#pragma unroll
      for (int row = 0; row < kWarpRowTiles; ++row) {
        if (Choice == Blocking::kSomeRows && row > 1 && row * kTile >= tile_.rows) break;
        typename Core::Transposed values;
        Core::load(values, inputs + row * kTile * kStride + step * kTile, kStride);
#pragma unroll
        for (int strip = 0; strip < kWarpStrips; ++strip) Core::add_product(sums[strip][row], weights[strip], values);
      }
    }
  }

  const MatmulArgs& args_;
  const std::byte* weights_;
  SharedLayout shared_;
  SumTile<kPanels> tile_;
  int warp_strip_;
  int warp_row_;
};

// On a multiprocessor. Shared memory has no room for a third with many rows of float32.
constexpr int resident_blocks(Blocking blocking, int bits) {
  return blocking == Blocking::kManyRows ? 1 : blocking == Blocking::kSomeRows && bits == 32 ? 2 : 3;
}

// The grid is [tile of rows in a band][panels][band and segment].
template <typename T, int Bits, bool Uneven, Blocking Choice>
__global__ void __launch_bounds__(shape_of(Choice).threads(), resident_blocks(Choice, Bits))
    matmul_kernel(const MatmulArgs args) {
  constexpr BlockShape kShape = shape_of(Choice);
  const int splits = args.plan.splits;
  const int segment = static_cast<int>(blockIdx.z) % splits;
  const int row_tile = static_cast<int>(blockIdx.z / splits * gridDim.x + blockIdx.x);
  const RowTile rows = rows_of(args, row_tile, kShape.rows());
  if (rows.rows <= 0) return;
  const int units = splits > 1 ? args.layout.segment_units : args.layout.units;

  BlockProduct<T, Bits, Uneven, Choice> product(args, rows, static_cast<int>(blockIdx.y) * kShape.panels);
  const auto& tile = product.multiply(segment * units, min((segment + 1) * units, args.layout.units));
  if constexpr (kShape.panels == 1) {
    constexpr int kFloats = kShape.rows() * kPanelLanes;
    const int index = row_tile * args.layout.panels + tile.first_panel;
    if (splits > 1 && !merge_segments(tile, args.partials + index * splits * kFloats, kFloats, segment, splits,
                                      args.arrivals + index, shared_at<int>(SharedLayout::kFlag))) {
      return;
    }
  }
  write_outputs<2 * kShape.warp_row_tiles>(tile, shared_at<RowFinish>(SharedLayout::kFinishes), args);
}

template <typename T, int Bits = 8 * sizeof(T), bool Uneven = false>
auto kernel_for(Blocking blocking) {
  if constexpr (!std::is_same_v<T, float>) {
    if (blocking == Blocking::kManyRows) return &matmul_kernel<T, Bits, Uneven, Blocking::kManyRows>;
  }
  return blocking == Blocking::kFewRows ? &matmul_kernel<T, Bits, Uneven, Blocking::kFewRows>
                                        : &matmul_kernel<T, Bits, Uneven, Blocking::kSomeRows>;
}

auto kernel_for(const WeightLayout& layout, Blocking blocking) {
  if (layout.is_quantized())
    return with_codes(layout, [&]<int Bits, bool Uneven>() { return kernel_for<__half, Bits, Uneven>(blocking); });
  return with_operand(layout.operand, [&](auto operand) { return kernel_for<decltype(operand)>(blocking); });
}

}  // namespace

MatmulPlan plan_matmul(const WeightLayout& layout, int rows, const GpuTraits& gpu) {
  const auto tiles = [&](Blocking blocking) {
    return divide_up(rows, shape_of(blocking).rows()) * divide_up(layout.panels, shape_of(blocking).panels);
  };
  const auto blocks_that_fit = [&](Blocking blocking, int stages) {
    return (gpu.shared_bytes + kReservedBytes) / (SharedLayout(blocking, layout).bytes(stages) + kReservedBytes);
  };
  const auto fits = [&](Blocking blocking, int stages) { return blocks_that_fit(blocking, stages) > 0; };
  MatmulPlan plan;
  if (rows > kTile && fits(Blocking::kSomeRows, 2)) plan.blocking = Blocking::kSomeRows;
  if (rows > shape_of(Blocking::kSomeRows).rows() && layout.operand != Element::kFloat32 &&
      fits(Blocking::kManyRows, 2) && 3 * tiles(Blocking::kManyRows) >= 2 * gpu.multiprocessors) {
    plan.blocking = Blocking::kManyRows;
  }
  plan.rows = shape_of(plan.blocking).rows();
  // Where copies block, only other blocks can hide them, and more stages would leave no room for those.
  plan.stages = gpu.copies_in_background ? shape_of(plan.blocking).stages : 2;
  // A second block hides more than another stage would. The largest tiles have registers for only one.
  const int wanted_blocks = plan.blocking == Blocking::kManyRows ? 1 : 2;
  while (plan.stages > 2 && blocks_that_fit(plan.blocking, plan.stages) < wanted_blocks) --plan.stages;

  const int resident = gpu.multiprocessors * std::min(blocks_that_fit(plan.blocking, plan.stages),
                                                      plan.blocking == Blocking::kFewRows ? 4 : 2);
  if (plan.blocking != Blocking::kManyRows && layout.segments() > 1 && rows <= kMostSplitRows &&
      tiles(plan.blocking) < std::min(resident, kMostSplitTiles)) {
    plan.splits = layout.segments();
    plan.partial_floats = std::int64_t{tiles(plan.blocking)} * plan.splits * plan.rows * kPanelLanes;
  }
  return plan;
}

Launch matmul(const MatmulArgs& args) {
  const BlockShape shape = shape_of(args.plan.blocking);
  const int row_tiles = row_tiles_of(args);
  const int bands = divide_up(row_tiles, kRowTilesPerBand);
  const dim3 grid(divide_up(row_tiles, bands), divide_up(args.layout.panels, shape.panels), bands * args.plan.splits);
  return {kernel_for(args.layout, args.plan.blocking), grid, shape.threads(),
          SharedLayout(args.plan.blocking, args.layout).bytes(args.plan.stages), args};
}

}  // namespace outrider::cuda
