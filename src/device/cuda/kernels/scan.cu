#include <cuda_pipeline.h>

#include <algorithm>

#include "device/cuda/kernels/primitives.h"
#include "device/cuda/kernels/recurrence.h"

// A block keeps 32 columns of one head's matrix in registers for all of a sequence's rows. `Lanes` neighbouring threads
// share a column, with 32 of the keys' features each.
namespace outrider::cuda {
namespace {

constexpr int kColumns = RecurrentShape::kTile;
constexpr int kQuads = RecurrentShape::kTile / 4;
constexpr int kMostLanes = RecurrentShape::kLargestKey / RecurrentShape::kTile;

// A thread's share of the matrix. In memory, as in a key, neighbouring threads' quads lie side by side.
struct Share {
  __device__ __forceinline__ void load(const float* tile, int threads) {
#pragma unroll
    for (int i = 0; i < kQuads; ++i) quads[i] = reinterpret_cast<const float4*>(tile)[i * threads + thread_index()];
  }

  __device__ __forceinline__ void store(float* tile, int threads) const {
#pragma unroll
    for (int i = 0; i < kQuads; ++i) reinterpret_cast<float4*>(tile)[i * threads + thread_index()] = quads[i];
  }

  __device__ __forceinline__ float dot(const Share& other) const {
    float4 sums{};
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const float4 a = quads[i];
      const float4 b = other.quads[i];
      sums = {fmaf(a.x, b.x, sums.x), fmaf(a.y, b.y, sums.y), fmaf(a.z, b.z, sums.z), fmaf(a.w, b.w, sums.w)};
    }
    return (sums.x + sums.y) + (sums.z + sums.w);
  }

  __device__ __forceinline__ void advance(float decay, const Share& key, float write) {
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const float4 s = quads[i];
      const float4 k = key.quads[i];
      quads[i] = {fmaf(k.x, write, s.x * decay), fmaf(k.y, write, s.y * decay), fmaf(k.z, write, s.z * decay),
                  fmaf(k.w, write, s.w * decay)};
    }
  }

  float4 quads[kQuads];
};

// Which part of a layer a block has.
struct TilePlace {
  __device__ TilePlace(const RecurrentLayer& layer, int tile)
      : head(tile / layer.shape.value_tiles()),
        first_column(tile % layer.shape.value_tiles() * kColumns),
        key(layer.shape.key_head_of(head) * layer.shape.key_dim),
        value(head * layer.shape.value_dim + first_column),
        offset(tile * layer.shape.key_tiles() * kColumns * RecurrentShape::kTile) {}

  int head;
  int first_column;
  int key;  // The first of its features among all heads'.
  int value;
  int offset;  // In a state.
};

// As the CPU's ScanStep.
struct Factors {
  RecurrentBatch::Visit visit;
  int save;
  float decay;
  float strength;
  float recall;
  float carry;
  float overlap;
};

// Some rows' inputs, which arrive in shared memory while the rows before them are scanned.
template <int Lanes>
struct ScanStage {
  static constexpr int kRows = Lanes == kMostLanes ? 8 : 16;
  static constexpr int kThreads = Lanes * kColumns;

  __device__ __forceinline__ static Share share_of(const float4* features) {
    Share share;
#pragma unroll
    for (int i = 0; i < kQuads; ++i) share.quads[i] = features[i * Lanes + thread_index() % Lanes];
    return share;
  }

  float4 queries[kRows][kThreads / 4];
  float4 keys[kRows][kThreads / 4];
  float values[kRows][kColumns];
  float gates[kRows][2];
  Factors factors[kRows];
};

template <int Lanes>
class TileScanner {
  using Stage = ScanStage<Lanes>;

 public:
  __device__ TileScanner(const ScanArgs& args, const RecurrentView& batch)
      : args_(args), batch_(batch), run_(batch.runs[blockIdx.x]), place_(args.layer, static_cast<int>(blockIdx.y)) {}

  __device__ __forceinline__ void scan() {
    Stage* stages = shared_at<Stage>(0);
    fetch(stages[0], 0);
    if (run_.position.resolve(batch_.futures) != 0) state_.load(tile_in(run_.state), Stage::kThreads);
    for (int first = 0, turn = 0; first < run_.visits; first += Stage::kRows, turn ^= 1) {
      fetch(stages[turn ^ 1], first + Stage::kRows);
      __pipeline_wait_prior(1);
      __syncthreads();
      const int count = min(Stage::kRows, run_.visits - first);
      set_factors(stages[turn], first, count);
      __syncthreads();
      for (int i = 0; i < count; ++i) step(stages[turn], i);
      __syncthreads();
    }
    __pipeline_wait_prior(0);
  }

 private:
  __device__ float* tile_in(int state) const { return args_.layer.states.row(state) + place_.offset; }

  __device__ __forceinline__ void fetch(Stage& stage, int first) const {
    const RecurrentShape& shape = args_.layer.shape;
    const int thread = thread_index();
    const auto copy = [](float* target, const float* source, bool exists) {
      if (exists) return __pipeline_memcpy_async(target, source, sizeof(float));
      *target = 0;
    };
#pragma unroll 4
    for (int i = 0; i < min(Stage::kRows, run_.visits - first); ++i) {
      const int row = batch_.visits[run_.first_visit + first + i].row;
      const float* input = args_.input.row(row) + thread;
      copy(reinterpret_cast<float*>(stage.queries[i]) + thread, input + place_.key, thread < shape.key_dim);
      input += shape.key_width();
      copy(reinterpret_cast<float*>(stage.keys[i]) + thread, input + place_.key, thread < shape.key_dim);
      input += shape.key_width();
      if (thread < kColumns)
        copy(&stage.values[i][thread], input + place_.value, place_.first_column + thread < shape.value_dim);
      if (thread == 0) copy(&stage.gates[i][0], args_.steps.row(row) + place_.head, true);
      if (thread == 1 && recalls()) copy(&stage.gates[i][1], args_.strengths.row(row) + place_.head, true);
    }
    __pipeline_commit();
  }

  __device__ bool recalls() const { return args_.strengths.width > 0; }

  // The threads of a column take a row.
  __device__ __forceinline__ void set_factors(Stage& stage, int first, int count) const {
    const RecurrentShape& shape = args_.layer.shape;
    const int i = min(thread_index() / Lanes, count - 1);
    const Share query = Stage::share_of(stage.queries[i]);
    const Share key = Stage::share_of(stage.keys[i]);
    const float queries = reduce_lanes<Lanes>(query.dot(query), Add{});
    const float keys = reduce_lanes<Lanes>(key.dot(key), Add{});
    const float both = reduce_lanes<Lanes>(query.dot(key), Add{});
    if (thread_index() != i * Lanes) return;

    const float raw = stage.gates[i][0] + args_.parameters[place_.head];
    const float softened = raw > 20 ? raw : log1pf(expf(raw));
    const float time = softened < args_.least_step  ? args_.least_step
                       : softened > args_.most_step ? args_.most_step
                                                    : softened;
    Factors factors{batch_.visits[run_.first_visit + first + i], kNoState,
                    expf(args_.parameters[shape.heads + place_.head] * time), time};
    float query_scale = 1;
    if (recalls()) {
      const float key_scale = 1 / sqrtf(keys + ScanOp::kLengthEpsilon);
      query_scale = 1 / sqrtf((queries + ScanOp::kLengthEpsilon) * static_cast<float>(shape.key_dim));
      factors.recall = factors.decay * key_scale;
      factors.strength = key_scale / (1 + expf(-stage.gates[i][1]));
    }
    factors.carry = query_scale * factors.decay;
    factors.overlap = query_scale * both;
    if (factors.visit.may_save) factors.save = run_.save_after(factors.visit.row, batch_.saves, batch_.futures);
    stage.factors[i] = factors;
  }

  __device__ __forceinline__ void step(const Stage& stage, int i) {
    const RecurrentShape& shape = args_.layer.shape;
    const Factors factors = stage.factors[i];
    const RecurrentBatch::Visit& visit = factors.visit;
    const int column = thread_index() / Lanes;
    if (visit.restarts) state_.load(tile_in(run_.state), Stage::kThreads);
    const Share key = Stage::share_of(stage.keys[i]);
    const float recalled = recalls() ? reduce_lanes<Lanes>(state_.dot(key), Add{}) : 0;
    const float answer = reduce_lanes<Lanes>(state_.dot(Stage::share_of(stage.queries[i])), Add{});
    const float value = stage.values[i][column];
    const float write = factors.strength * (value - factors.recall * recalled);
    if (visit.advances) state_.advance(factors.decay, key, write);

    const bool is_recorded = visit.record != RecurrentBatch::kNoRecord && args_.layer.records.count > 0;
    if (thread_index() % Lanes == 0 && place_.first_column + column < shape.value_dim) {
      args_.output.row(visit.row)[place_.value + column] =
          factors.carry * answer + factors.overlap * write + skip_ * value;
      if (is_recorded) args_.layer.records.row(visit.record)[shape.writes_offset() + place_.value + column] = write;
    }
    if (is_recorded && place_.first_column == 0) record_key(stage, i, args_.layer.records.row(visit.record));
    if (visit.row == run_.first_row + run_.kept_rows - 1) state_.store(tile_in(run_.state), Stage::kThreads);
    if (factors.save != kNoState) state_.store(tile_in(factors.save), Stage::kThreads);
  }

  __device__ void record_key(const Stage& stage, int i, float* record) const {
    const RecurrentShape& shape = args_.layer.shape;
    if (thread_index() == 0) record[shape.decays_offset() + place_.head] = stage.factors[i].decay;
    if (thread_index() < shape.key_dim && place_.head % (shape.heads / shape.key_heads) == 0)
      record[shape.keys_offset() + place_.key + thread_index()] =
          reinterpret_cast<const float*>(stage.keys[i])[thread_index()];
  }

  const ScanArgs& args_;
  const RecurrentView& batch_;
  const RecurrentBatch::Run run_;
  const TilePlace place_;
  const float skip_ = args_.parameters[2 * args_.layer.shape.heads + place_.head];
  Share state_{};
};

template <int Lanes>
__global__ void __launch_bounds__(Lanes* kColumns, 1) scan_kernel(const ScanArgs args) {
  const RecurrentView batch = *args.batch;
  if (block_index() < batch.run_count) TileScanner<Lanes>(args, batch).scan();
}

__device__ __forceinline__ void keep_writes(const KeepDraftsArgs& args, const RecurrentLayer& layer,
                                            const KeepDraftsOp::Path& path) {
  const RecurrentShape& shape = layer.shape;
  const int lanes = shape.key_tiles();
  const int column = thread_index() / lanes;
  if (column >= kColumns) return;
  const TilePlace place(layer, block_index());
  Share state;
  state.load(layer.states.row(path.run.state) + place.offset, lanes * kColumns);
  for (int step = 1; step <= args.futures[path.tree.accepted()]; ++step) {
    const float* record = layer.records.row(path.record(step, args.futures));
    const auto feature = [&](int i) { return i < shape.key_dim ? record[shape.keys_offset() + place.key + i] : 0; };
    Share key;
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const int first = 4 * (i * lanes + thread_index() % lanes);
      key.quads[i] = {feature(first), feature(first + 1), feature(first + 2), feature(first + 3)};
    }
    const bool exists = place.first_column + column < shape.value_dim;
    state.advance(record[shape.decays_offset() + place.head], key,
                  exists ? record[shape.writes_offset() + place.value + column] : 0);
    if (const int save = path.save_after(step, args.saves->data, args.futures); save != kNoState)
      state.store(layer.states.row(save) + place.offset, lanes * kColumns);
  }
  state.store(layer.states.row(path.run.state) + place.offset, lanes * kColumns);
}

__device__ __forceinline__ void keep_input(const KeepDraftsArgs& args, const RecurrentLayer& layer,
                                           const KeepDraftsOp::Path& path, int channel) {
  const RecurrentShape& shape = layer.shape;
  const auto history = [&](int state, int tap) -> float& {
    return layer.states.row(state)[shape.history_offset() + tap * shape.channels + channel];
  };
  for (int step = 1; step <= args.futures[path.tree.accepted()]; ++step) {
    const int save = path.save_after(step, args.saves->data, args.futures);
    for (int tap = 0; tap < shape.taps - 1; ++tap) {
      const float input = tap < shape.taps - 2 ? history(path.run.state, tap + 1)
                                               : layer.records.row(path.record(step, args.futures))[channel];
      history(path.run.state, tap) = input;
      if (save != kNoState) history(save, tap) = input;
    }
  }
}

// A block takes a tile and some channels of one layer through every path, so a step without drafts costs next to
// nothing.
__global__ void __launch_bounds__(kMostLanes* kColumns, 1) keep_drafts_kernel(const KeepDraftsArgs args) {
  const DeviceSpan<KeepDraftsOp::Path> paths = *args.paths;
  const RecurrentLayer& layer = args.layers[blockIdx.y];
  const int channel = block_index() * block_threads() + thread_index();
  for (int i = 0; i < paths.size; ++i) {
    const KeepDraftsOp::Path& path = paths.data[i];
    if (args.futures[path.tree.accepted()] == 0) continue;
    if (block_index() < layer.shape.heads * layer.shape.value_tiles()) keep_writes(args, layer, path);
    if (channel < layer.shape.channels) keep_input(args, layer, path, channel);
  }
}

template <int Lanes>
Launch scan_with(const ScanArgs& args, int runs) {
  const RecurrentShape& shape = args.layer.shape;
  if constexpr (Lanes > 1) {
    if (shape.key_tiles() < Lanes) return scan_with<Lanes / 2>(args, runs);
  }
  return {&scan_kernel<Lanes>, dim3(runs, shape.heads * shape.value_tiles()), Lanes * kColumns,
          2 * sizeof(ScanStage<Lanes>), args};
}

}  // namespace

Launch scan_runs(const ScanArgs& args, int runs) { return scan_with<kMostLanes>(args, runs); }

Launch keep_drafts(const KeepDraftsArgs& args, std::span<const RecurrentLayer> layers) {
  int threads = 2 * kColumns;
  for (const RecurrentLayer& layer : layers) threads = std::max(threads, layer.shape.key_tiles() * kColumns);
  int blocks = 1;
  for (const RecurrentLayer& layer : layers)
    blocks =
        std::max({blocks, layer.shape.heads * layer.shape.value_tiles(), divide_up(layer.shape.channels, threads)});
  return {&keep_drafts_kernel, dim3(blocks, static_cast<unsigned>(layers.size())), threads, 0, args};
}

}  // namespace outrider::cuda
