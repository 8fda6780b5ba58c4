#include <algorithm>

#include "device/cpu/operations.h"

namespace outrider::cpu {
namespace {

// A task has some channels of all a sequence's rows, so none reads a history that another is writing.
constexpr int kChannelsPerTask = 512;

struct Channels {
  int first;
  int count;
};

// `index` may be negative, and then counts back into the history.
float* history_of(const RecurrentLayer& layer, int state, int index, Channels channels) {
  const RecurrentShape& shape = layer.shape;
  return layer.states.row(state) + shape.history_offset() + std::ptrdiff_t{shape.taps - 1 + index} * shape.channels +
         channels.first;
}

void convolve_run(Context& context, const ConvolutionOp& op, const RecurrentBatch::Run& run, Channels channels,
                  int thread) {
  const RecurrentBatch& batch = *op.batch;
  const RecurrentLayer& layer = op.layer;
  const int taps = layer.shape.taps;
  const auto input_of = [&](int row) {
    return row >= run.first_row ? op.input.row(row) + channels.first
                                : history_of(layer, run.state, row - run.first_row, channels);
  };
  // The oldest first, as the state may be the one that is read.
  const auto keep_history = [&](int last_row, int state) {
    for (int back = taps - 1; back > 0; --back)
      std::copy_n(input_of(last_row + 1 - back), channels.count, history_of(layer, state, -back, channels));
  };
  for (int back = 1; back < taps && run.position.resolve(batch.futures()) == 0; ++back)
    std::fill_n(input_of(run.first_row - back), channels.count, 0.0F);

  const float** inputs = context.per_thread[thread].bytes.reserve<const float*>(taps);
  for (int index = 0; index < run.rows; ++index) {
    const int row = run.first_row + index;
    for (int tap = taps - 1, ancestor = row; tap >= 0; --tap) {
      inputs[tap] = input_of(ancestor);
      ancestor = ancestor >= run.first_row ? batch.rows()[ancestor].parent : ancestor - 1;
    }
    context.kernels.convolve({inputs, op.weights + channels.first, layer.shape.channels,
                              op.bias != nullptr ? op.bias + channels.first : nullptr, taps, channels.count,
                              op.activation, op.output.row(row) + channels.first});
    if (index >= run.kept_rows && !layer.records.is_empty())
      std::copy_n(input_of(row), channels.count,
                  layer.records.row(run.first_record + index - run.kept_rows) + channels.first);
    const int save = index < run.chain_rows ? run.save_after(row, batch.saves().data(), batch.futures()) : kNoState;
    if (save != kNoState) keep_history(row, save);
  }
  if (run.kept_rows > 0) keep_history(run.first_row + run.kept_rows - 1, run.state);
}

}  // namespace

void run(Context& context, const ConvolutionOp& op) {
  const std::span runs = op.batch->runs();
  const int parts = divide_up(op.layer.shape.channels, kChannelsPerTask);
  context.pool.run(static_cast<int>(runs.size()) * parts, [&](int task, int thread) {
    const int first = task % parts * kChannelsPerTask;
    convolve_run(context, op, runs[task / parts], {first, std::min(kChannelsPerTask, op.layer.shape.channels - first)},
                 thread);
  });
}

void keep_inputs(const KeepDraftsOp& op, const RecurrentLayer& layer, const KeepDraftsOp::Path& path) {
  const Channels all{0, layer.shape.channels};
  float* oldest = history_of(layer, path.run.state, 1 - layer.shape.taps, all);
  float* end = history_of(layer, path.run.state, 0, all);
  for (int step = 1; step <= op.futures[path.tree.accepted()] && oldest != end; ++step) {
    std::copy_n(layer.records.row(path.record(step, op.futures)), all.count,
                std::copy(oldest + all.count, end, oldest));
    if (const int save = path.save_after(step, op.saves.data(), op.futures); save != kNoState)
      std::copy(oldest, end, history_of(layer, save, 1 - layer.shape.taps, all));
  }
}

}  // namespace outrider::cpu
