#include <cuda_fp8.h>
#include <cuda_pipeline.h>

#include <algorithm>

#include "device/cuda/instructions.h"
#include "device/cuda/kernels/float8_tiles.h"
#include "device/cuda/kernels/matmul.h"
#include "device/cuda/kernels/matmul_epilogue.h"
#include "device/cuda/kernels/mma_tiles.h"
#include "device/cuda/kernels/operands.h"

// The product on `mma.sync`. With 16-bit operands, an output's sum is the portable kernel's very chain of products.
//
// The weights are the instruction's 16 rows, so that one row of input wastes 7 columns rather than 15. A warp takes 8
// lanes from a panel's first half and the 8 that they would gate, so gating needs no exchange, and a block can be as
// small as one warp. That is what fills a GPU with a matrix whose sums are not split.
//
// Many rows are bound by arithmetic rather than memory. A block then takes two panels, so each input that a warp loads
// serves twice. With few rows of a wide matrix of codes, it has the warps of two panels, which share one copy of the
// inputs.
namespace outrider::cuda {
namespace {

constexpr int kTileRows = 8;
constexpr int kMostRowTiles = 8;
// So that two blocks share a large multiprocessor.
constexpr int kMostSharedBytes = 110 << 10;
constexpr int kMostBlocksDown = 65535;  // Of a grid.
// Blocks of two panels that run together cover this many tiles of rows, so that their inputs stay in cache.
constexpr int kBandRowTiles = 16;

// One is multiplied while the others are on their way.
constexpr int stages_for(int panels) { return panels == 1 ? 4 : 3; }
// Before the stages. Blocks of two panels need none, and two of them then just fit an A100's multiprocessor.
constexpr int flag_bytes(int panels) { return panels == 1 ? 2 * kChunkBytes : 0; }
// Their finishes and sums then reuse the stages.
constexpr int kFinishBytes = kMostMmaRows * sizeof(RowFinish);
constexpr int kSumBytes = kMostMmaRows * SumTile<2>::kStride * sizeof(float);

struct Tiles {
  int float_warps;  // In a block, unless whole panels fill the GPU.
  int stage_bytes;  // Of weights.
};

// The first has 36 KB on its way, and three such blocks share a large multiprocessor. An H100 needs about 20 KB for
// each to cover its latency.
constexpr std::array<Tiles, kTileChoices> kTiles{{{2, 12 << 10}, {4, 16 << 10}, {1, 8 << 10}}};

// A slot of shared memory holds a unit of the block's weights, and then the inputs for it.
constexpr int slot_weight_bytes(const WeightLayout& layout, int warps) {
  return layout.is_quantized() ? warps / kPanelWarps * (kTile * code_line_bytes(layout.bits) + layout.tail_bytes())
                               : warps * kTile * kFloatLineBytes;
}
constexpr int slot_bytes(const WeightLayout& layout, const MatmulPlan& plan) {
  const int inputs = plan.is_float8 != 0 ? Float8Tiles::room_for_inputs(plan.rows) : plan.rows * kFloatLineBytes;
  return plan.panels * slot_weight_bytes(layout, plan.warps) + inputs;
}
constexpr int front_bytes(const WeightLayout& layout, const MatmulPlan& plan) {
  return layout.is_indexed() ? IndexedTiles::end_of_lines(plan.warps) : flag_bytes(plan.panels);
}
constexpr int shared_bytes(const WeightLayout& layout, const MatmulPlan& plan) {
  const int stages = front_bytes(layout, plan) + stages_for(plan.panels) * plan.stage_units * slot_bytes(layout, plan);
  return plan.panels == 1 ? stages : std::max(stages, kFinishBytes + kSumBytes);
}

template <typename T, typename Weights, int RowTiles, int Panels>
class WarpProduct {
  static constexpr bool kIsFloat8 = sizeof(T) == 1;
  static constexpr int kStages = stages_for(Panels);
  static constexpr int kInputChunks = kUnitDepth * sizeof(T) / kChunkBytes;  // Of a row, in a unit.
  using Sums = float[Panels * RowTiles][4];

 public:
  __device__ __forceinline__ WarpProduct(const MatmulArgs& args, const RowTile& rows, int panel, int first_lane)
      : args_(args),
        rows_(rows),
        panel_(panel),
        first_lane_(first_lane),
        weights_(args.layout, weights_of(args, rows) + panel * args.layout.panel_bytes(), first_lane),
        second_weights_(args.layout,
                        weights_of(args, rows) + min(panel + 1, args.layout.panels - 1) * args.layout.panel_bytes(),
                        first_lane),
        weight_bytes_(slot_weight_bytes(args.layout, args.plan.warps)),
        slot_bytes_(slot_bytes(args.layout, args.plan)) {}

  // Over some whole segments.
  __device__ __forceinline__ void multiply(int unit, int end_unit) {
    const int units = args_.plan.stage_units;
    fill_stages(unit, end_unit);
    Sums sums = {};
    int segment_end = min(unit + args_.layout.segment_units, end_unit);
    for (int stage = 0; unit < end_unit; stage = (stage + 1) % kStages) {
      __pipeline_wait_prior(kStages - 2);
      if constexpr (kIsFloat8) publish_to_wgmma();
      __syncthreads();  // This stage has arrived for all threads, and all have finished with the last.
      fetch(unit + (kStages - 1) * units, end_unit, (stage + kStages - 1) % kStages);
      const std::byte* slot = first_slot(stage);
      for (const int end = min(unit + units, end_unit); unit < end; slot += slot_bytes_) {
        add_unit(sums, slot);
        if (++unit != segment_end) continue;
        segment_end = min(unit + args_.layout.segment_units, end_unit);
        for_each_sum([&](int tile, int i) {
          totals_[tile][i] += sums[tile][i];
          sums[tile][i] = 0;
        });
      }
    }
  }

  // As `merge_segments` does, for sums in registers.
  __device__ __forceinline__ bool merge_segments(int tile_index, int segment) {
    const int segments = args_.plan.splits;
    const auto part = [&](int number, int tile) {
      return reinterpret_cast<float4*>(args_.partials) +
             ((tile_index * segments + number) * RowTiles + tile) * block_threads() + thread_index();
    };
#pragma unroll
    for (int tile = 0; tile < RowTiles; ++tile)
      *part(segment, tile) = {totals_[tile][0], totals_[tile][1], totals_[tile][2], totals_[tile][3]};
    if (!is_last_to_arrive(args_.arrivals + tile_index, segments, shared_at<int>(0))) return false;
    for_each_sum([&](int tile, int i) { totals_[tile][i] = 0; });
#pragma unroll 2
    for (int number = 0; number < segments; ++number) {
#pragma unroll
      for (int tile = 0; tile < RowTiles; ++tile) {
        const float4 four = __ldcg(part(number, tile));
        totals_[tile][0] += four.x;
        totals_[tile][1] += four.y;
        totals_[tile][2] += four.z;
        totals_[tile][3] += four.w;
      }
    }
    return true;
  }

  // Through shared memory, so that the code for an output is there once, and not for each register.
  __device__ __forceinline__ void write_outputs() const {
    const int threads = block_threads();
    float* own = shared_at<float>(flag_bytes(Panels)) + thread_index();
    __syncthreads();
    for_each_sum([&](int tile, int i) { own[(tile * 4 + i) * threads] = totals_[tile][i]; });
    const int lane = first_lane_ + lane_index() / 4;
#pragma unroll 1
    for (int index = 0; index < 2 * RowTiles; ++index) {
      const int row = index / 2 * kTileRows + lane_index() % 4 * 2 + index % 2;
      if (row >= rows_.rows) break;
      const float* sums = own + (index / 2 * 4 + index % 2) * threads;
      write_pair(args_, rows_.first_row + row, panel_, lane, sums[0], sums[2 * threads]);
    }
  }

  // For two panels, whose outputs are so many that their writes must be whole lines.
  __device__ __forceinline__ void write_by_rows() const {
    const SumTile<Panels> sums{shared_at<float>(kFinishBytes), rows_.first_row, rows_.rows, panel_};
    auto* finishes = shared_at<RowFinish>(0);
    __syncthreads();
    if (thread_index() < rows_.rows) finishes[thread_index()] = finish_of(args_, rows_.first_row + thread_index());
    for_each_sum([&](int tile, int i) {
      const int row = tile % RowTiles * kTileRows + lane_index() % 4 * 2 + i % 2;
      const int lane = tile / RowTiles * kPanelLanes + i / 2 * kHalfPanel + first_lane_ + lane_index() / 4;
      sums.sums[row * SumTile<Panels>::kStride + lane] = totals_[tile][i];
    });
    __syncthreads();
    cuda::write_outputs<kTileRows>(sums, finishes, args_);
  }

 private:
  template <typename Visit>
  static __device__ __forceinline__ void for_each_sum(const Visit& visit) {
#pragma unroll
    for (int index = 0; index < Panels * RowTiles * 4; ++index) visit(index / 4, index % 4);
  }

  __device__ __forceinline__ std::byte* first_slot(int stage) const {
    constexpr bool kIsIndexed = std::is_same_v<Weights, IndexedTiles>;
    const int front = kIsIndexed ? IndexedTiles::end_of_lines(args_.plan.warps) : flag_bytes(Panels);
    return shared_memory() + front + stage * args_.plan.stage_units * slot_bytes_;
  }

  template <typename Byte>
  __device__ __forceinline__ Byte* inputs_in(Byte* slot) const {
    slot += Panels * weight_bytes_;
    return kIsFloat8 ? Float8Tiles::inputs_in(slot) : slot;
  }

  // Calls visit(unit, slot) for the units of a stage.
  template <typename Visit>
  __device__ __forceinline__ void for_each_slot(int unit, int end_unit, int stage, const Visit& visit) const {
    std::byte* slot = first_slot(stage);
#pragma unroll 1
    for (const int end = min(unit + args_.plan.stage_units, end_unit); unit < end; ++unit, slot += slot_bytes_)
      visit(unit, slot);
  }

  // Where in a slot this warp's panel lies.
  __device__ __forceinline__ int panel_offset() const {
    return Panels == 1 && !kIsFloat8 && warp_index() >= kPanelWarps ? weight_bytes_ / 2 : 0;
  }

  __device__ __forceinline__ void fetch_weights(int unit, std::byte* slot) const {
    weights_.fetch(unit, slot + panel_offset());
    if constexpr (Panels > 1) second_weights_.fetch(unit, slot + weight_bytes_);
  }

  // Rows past the last are left as they are: they reach only sums that nobody reads.
  __device__ __forceinline__ void fetch_inputs(int unit, std::byte* slot) const {
    const int chunk = thread_index() % kInputChunks;
    const std::byte* inputs = args_.inputs + rows_.first_row * args_.input_stride + chunk * kChunkBytes;
#pragma unroll 1
    for (int row = thread_index() / kInputChunks; row < rows_.rows; row += block_threads() / kInputChunks) {
      const int offset = kIsFloat8 ? SwizzledTile::offset(row, chunk) : row * kFloatLineBytes + chunk * kChunkBytes;
      __pipeline_memcpy_async(inputs_in(slot) + offset,
                              inputs + row * args_.input_stride + unit * kInputChunks * kChunkBytes, kChunkBytes);
    }
  }

  // Past the end, it keeps the count of batches alone.
  __device__ __forceinline__ void fetch(int first, int end_unit, int stage) const {
    for_each_slot(first, end_unit, stage, [&](int unit, std::byte* slot) {
      fetch_weights(unit, slot);
      fetch_inputs(unit, slot);
    });
    __pipeline_commit();
  }

  // All but the last. Raw inputs are not ready until they have been narrowed, so their weights go ahead.
  __device__ __forceinline__ void fill_stages(int first, int end_unit) const {
    constexpr bool kMayNarrow = Panels == 1 && !std::is_same_v<T, __nv_bfloat16>;
    const int units = args_.plan.stage_units;
    const bool narrows = kMayNarrow && args_.raw_inputs != nullptr;
    if (narrows) {
#pragma unroll 1
      for (int stage = 0; stage < kStages - 1; ++stage) {
        for_each_slot(first + stage * units, end_unit, stage,
                      [&](int unit, std::byte* slot) { fetch_weights(unit, slot); });
      }
      if constexpr (kMayNarrow) narrow_raw_inputs<kIsFloat8>(args_);
    }
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) {
      for_each_slot(first + stage * units, end_unit, stage, [&](int unit, std::byte* slot) {
        if (!narrows) fetch_weights(unit, slot);
        fetch_inputs(unit, slot);
      });
      __pipeline_commit();
    }
  }

  __device__ __forceinline__ void add_unit(Sums& sums, const std::byte* slot) const {
    if constexpr (kIsFloat8) {
      Float8Tiles::Unit units[Panels];
#pragma unroll
      for (int panel = 0; panel < Panels; ++panel) weights_.load(units[panel], slot + panel * weight_bytes_);
      Float8Tiles::add(sums, units, inputs_in(slot), rows_.rows);
    } else {
      const int line = lane_index() % kTileRows * kFloatLineBytes + lane_index() / kTileRows * kChunkBytes;
      add_products(sums, slot + panel_offset(), inputs_in(slot) + line);
    }
  }

  // Each product waits for the one before it in its chain, so loads come first, and chains take turns. Two panels leave
  // registers for only half of the inputs.
  __device__ __forceinline__ void add_products(Sums& sums, const std::byte* slot, const std::byte* line) const {
    constexpr int kAtOnce = RowTiles / Panels;
    Operands tiles[Panels];
#pragma unroll
    for (int panel = 0; panel < Panels; ++panel) weights_.load(tiles[panel], slot + panel * weight_bytes_);
#pragma unroll
    for (int first = 0; first < RowTiles; first += kAtOnce) {
      if (first > 0 && first * kTileRows >= rows_.rows) break;
      unsigned inputs[kAtOnce][kSteps / 2][4];
#pragma unroll
      for (int tile = 0; tile < kAtOnce; ++tile) {
        load_matrices(inputs[tile][0], line + (first + tile) * kTileRows * kFloatLineBytes);
        load_matrices(inputs[tile][1], line + (first + tile) * kTileRows * kFloatLineBytes + kUnitDepth);
      }
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
#pragma unroll
        for (int index = 0; index < Panels * kAtOnce; ++index) {
          const int panel = index / kAtOnce;
          const unsigned* words = inputs[index % kAtOnce][step / 2] + step % 2 * 2;
          mma<T>(sums[panel * RowTiles + first + index % kAtOnce], tiles[panel][step], words[0], words[1]);
        }
      }
    }
  }

  const MatmulArgs& args_;
  RowTile rows_;
  int panel_;
  int first_lane_;
  Weights weights_;
  Weights second_weights_;  // Of the next panel, or past the last of the same again.
  int weight_bytes_;        // Of a panel, in a slot.
  int slot_bytes_;
  Sums totals_ = {};
};

// The grid is [tile of rows][part of a panel][segment], so blocks that read the same weights run together.
template <typename T, typename Weights, int RowTiles>
__global__ void __launch_bounds__(2 * kUnitThreads, 1) matmul_mma_kernel(const MatmulArgs args) {
  const RowTile rows = rows_of(args, block_index(), RowTiles * kTileRows);
  if (rows.rows <= 0) return;
  const int warp = static_cast<int>(blockIdx.y) * args.plan.warps + warp_index();
  const auto segment = static_cast<int>(blockIdx.z);
  const int units = args.plan.splits > 1 ? args.layout.segment_units : args.layout.units;
  WarpProduct<T, Weights, RowTiles, 1> product(args, rows, warp / kPanelWarps, warp % kPanelWarps * kWarpLanes);
  product.multiply(segment * units, min((segment + 1) * units, args.layout.units));
  const auto tile = static_cast<int>(blockIdx.y * gridDim.x + blockIdx.x);
  if (args.plan.splits == 1 || product.merge_segments(tile, segment)) product.write_outputs();
}

// The grid is [tile of rows in a band][pair of panels][band].
template <typename T, typename Weights>
__global__ void __launch_bounds__(kPanelWarps* kWarp, 2) two_panel_mma_kernel(const MatmulArgs args) {
  const RowTile rows = rows_of(args, static_cast<int>(blockIdx.z * gridDim.x + blockIdx.x), kMostMmaRows);
  if (rows.rows <= 0) return;
  WarpProduct<T, Weights, kMostRowTiles, 2> product(args, rows, 2 * static_cast<int>(blockIdx.y),
                                                    warp_index() * kWarpLanes);
  product.multiply(0, args.layout.units);
  product.write_by_rows();
}

template <typename T, typename Weights>
auto kernel_of_shape(const MatmulPlan& plan) {
  if (plan.panels > 1) return &two_panel_mma_kernel<T, Weights>;
  if (plan.rows == kTileRows) return &matmul_mma_kernel<T, Weights, 1>;
  if (plan.rows == 2 * kTileRows) return &matmul_mma_kernel<T, Weights, 2>;
  return plan.rows == 4 * kTileRows ? &matmul_mma_kernel<T, Weights, 4> : &matmul_mma_kernel<T, Weights, kMostRowTiles>;
}

auto mma_kernel_for(const WeightLayout& layout, const MatmulPlan& plan) {
  if (plan.is_float8 != 0) return kernel_of_shape<__nv_fp8_e4m3, Float8Tiles>(plan);
  if (layout.is_quantized()) {
    return with_codes(layout, [&]<int Bits, bool Uneven>() {
      return kernel_of_shape<__half, std::conditional_t<Bits == 0, IndexedTiles, CodeTiles<Bits, Uneven>>>(plan);
    });
  }
  return layout.operand == Element::kBFloat16 ? kernel_of_shape<__nv_bfloat16, FloatTiles>(plan)
                                              : kernel_of_shape<__half, FloatTiles>(plan);
}

}  // namespace

MatmulPlan plan_mma_matmul(const WeightLayout& layout, int rows, int matrices, const GpuTraits& gpu, int choice) {
  static_assert(kMostRowTiles * kTileRows == kMostMmaRows);
  const int segments = matrices > 0 ? 1 : layout.segments();
  const int panels = std::max(matrices, 1) * layout.panels * segments;
  int row_tiles = 1;
  while (row_tiles < kMostRowTiles && row_tiles * kTileRows < rows) row_tiles *= 2;
  // A multiprocessor has four tensor cores. A second tile of rows finds its weights in the cache.
  if (row_tiles > 2 && panels * divide_up(rows, row_tiles * kTileRows) < gpu.multiprocessors) row_tiles /= 2;

  MatmulPlan plan{.blocking = Blocking::kMma,
                  .rows = row_tiles * kTileRows,
                  .stage_units = 1,
                  .warps = kPanelWarps,
                  .is_float8 = multiplies_as_float8(layout, gpu) ? 1 : 0};
  const int tiles = divide_up(rows, plan.rows);
  const auto fills_gpu = [&](int blocks) { return blocks * tiles >= gpu.multiprocessors * 3 / 2; };
  if (plan.rows == kMostMmaRows && fills_gpu(std::max(matrices, 1) * (layout.panels / 2))) {
    plan.panels = 2;
    // A unit of FP8 is over so soon that barriers would show.
    if (plan.is_float8 != 0 && 4 * shared_bytes(layout, plan) < gpu.shared_bytes) plan.stage_units = 2;
    return plan;
  }
  if (!layout.is_quantized() && !fills_gpu(panels) && layout.panels * kPanelWarps <= kMostBlocksDown)
    plan.warps = kTiles[choice].float_warps;
  if (layout.is_quantized() && plan.is_float8 == 0 && layout.panels % 2 == 0 && fills_gpu(layout.panels / 2))
    plan.warps = 2 * kPanelWarps;
  const int blocks = tiles * layout.panels * kPanelWarps / plan.warps;
  // The partial sums of more rows would outgrow their workspace.
  if (segments > 1 && rows <= 4 * kMostMmaRows && blocks < std::min(4 * gpu.multiprocessors, kMostSplitTiles)) {
    plan.splits = segments;
    plan.partial_floats = std::int64_t{tiles} * segments * plan.rows * layout.lanes();
  }
  const int stages = stages_for(1);
  const int wanted = divide_up(kTiles[choice].stage_bytes, layout.unit_bytes() * plan.warps / kPanelWarps);
  const int fitting =
      (std::min(gpu.shared_bytes, kMostSharedBytes) - front_bytes(layout, plan)) / stages / slot_bytes(layout, plan);
  plan.stage_units = std::max(std::min({wanted, fitting, divide_up(layout.units / plan.splits, stages - 1)}), 1);
  return plan;
}

Launch mma_matmul(const MatmulArgs& args) {
  const MatmulPlan& plan = args.plan;
  const int row_tiles = row_tiles_of(args);
  const int bands = divide_up(row_tiles, kBandRowTiles);
  const dim3 grid = plan.panels > 1 ? dim3(divide_up(row_tiles, bands), divide_up(args.layout.panels, 2), bands)
                                    : dim3(row_tiles, args.layout.panels * kPanelWarps / plan.warps, plan.splits);
  return {mma_kernel_for(args.layout, plan), grid, plan.warps * kWarp, shared_bytes(args.layout, plan), args};
}

}  // namespace outrider::cuda
