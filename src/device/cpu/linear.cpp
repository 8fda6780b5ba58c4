#include <algorithm>
#include <vector>

#include "device/cpu/linear_tasks.h"
#include "device/cpu/operations.h"
#include "device/cpu/packed_update.h"
#include "device/cpu/packed_weight.h"
#include "device/per_head.h"

namespace outrider::cpu {
namespace {

constexpr std::ptrdiff_t kCacheLine = 64;
constexpr int kRowsPerShrink = 48;
constexpr int kFewestBandRows = 64;

// Rows in the form that a kernel multiplies, an odd number of cache lines apart so that they spread over the sets.
struct Inputs {
  std::byte* data = nullptr;
  std::ptrdiff_t stride = 0;

  Inputs() = default;
  explicit Inputs(std::ptrdiff_t row_bytes) : stride((divide_up(row_bytes, kCacheLine) | 1) * kCacheLine) {}
  std::byte* row(int index) const { return data + index * stride; }
};

class LinearPass {
 public:
  // It is one of so many `products` that run together.
  LinearPass(Context& context, const LinearOp& op, int threads, int products = 1)
      : context_(context),
        op_(op),
        weight_(static_cast<const PackedWeight&>(*op.weight)),
        format_(context.format(weight_.dtype)),
        codes_(weight_.blocks ? &context.codes(*weight_.blocks) : nullptr),
        rows_(op.input.count),
        tasks_({weight_.panels, weight_.panel_width, rows_,
                codes_ != nullptr ? context.integers.tile_rows : context.kernels.tile_rows},
               threads, products) {
    measure_inputs();
  }

  void run() {
    place_inputs(context_.shared.reserve<std::byte>(input_bytes()));
    context_.for_each_row(rows_, weight_.depth, [&](int row, int thread) { prepare_row(row, thread); });
    shrink(context_, {this, 1});
    context_.pool.run(tasks_.size(), [&](int task, int thread) { multiply(tasks_[task], thread); });
  }

  // Where the rows outweigh the matrix, a thread takes a band of them through all of it. So activations stay in its own
  // cache, from one operation to the next, and only weights are shared.
  bool is_tall() const {
    const auto row_bytes = static_cast<std::size_t>(weight_.inputs + weight_.outputs) * sizeof(float);
    return op_.updates.empty() && rows_ >= 2 * context_.pool.threads() * kFewestBandRows &&
           rows_ * row_bytes > weight_.panels * weight_.panel_bytes;
  }

  void run_in_bands() const {
    const int threads = context_.pool.threads();
    const int tile = codes_ != nullptr ? context_.integers.tile_rows : context_.kernels.tile_rows;
    const int tiles = divide_up(rows_, tile);
    const int bands = rows_ / (threads * kFewestBandRows) * threads;
    const std::size_t band_bytes = input_bytes() / rows_ * divide_up(tiles, bands) * tile;
    auto* memory = context_.shared.reserve<std::byte>(threads * band_bytes);
    context_.pool.run(bands, [&](int index, int thread) {
      const int first = index * tiles / bands * tile;
      LinearOp part = op_;
      part.input = op_.input.slice(first, std::min((index + 1) * tiles / bands * tile, rows_) - first);
      part.output = op_.output.slice(first, part.input.count);
      LinearPass band(context_, part, 1);
      band.place_inputs(memory + thread * band_bytes);
      for (int row = 0; row < band.rows_; ++row) band.prepare_row(row, thread);
      for (int task = 0; task < band.tasks_.size(); ++task) band.multiply(band.tasks_[task], thread);
    });
  }

  // The same phases, with one job for each. A job's items are numbered through the passes.
  static void run_together(Context& context, std::span<LinearPass> passes) {
    std::size_t bytes = 0;
    for (const LinearPass& pass : passes) bytes += pass.input_bytes();
    auto* memory = context.shared.reserve<std::byte>(bytes);
    std::vector<int> first_rows{0};
    std::vector<int> first_tasks{0};
    for (LinearPass& pass : passes) {
      pass.place_inputs(memory);
      memory += pass.input_bytes();
      first_rows.push_back(first_rows.back() + pass.rows_);
      first_tasks.push_back(first_tasks.back() + pass.tasks_.size());
    }
    const auto owner = [](const std::vector<int>& firsts, int item) {
      return std::ranges::upper_bound(firsts, item) - firsts.begin() - 1;
    };
    context.for_each_row(first_rows.back(), passes.front().weight_.depth, [&](int row, int thread) {
      const auto pass = owner(first_rows, row);
      passes[pass].prepare_row(row - first_rows[pass], thread);
    });
    shrink(context, passes);
    context.pool.run(first_tasks.back(), [&](int task, int thread) {
      const auto pass = owner(first_tasks, task);
      passes[pass].multiply(passes[pass].tasks_[task - first_tasks[pass]], thread);
    });
  }

 private:
  struct ShrinkTask {
    const LinearPass* pass;
    const PackedUpdate* update;
    int strip;
    int row;
    int rows;
  };

  static const PackedUpdate& update_of(const UpdatedRows& run) { return static_cast<const PackedUpdate&>(*run.update); }

  void measure_inputs() {
    const std::ptrdiff_t depth = weight_.depth;
    if (codes_ == nullptr || !op_.updates.empty()) floats_ = Inputs(depth * format_.input_size);
    if (codes_ != nullptr) quantized_ = Inputs(codes_->input_bytes(weight_.depth, *weight_.blocks));
    std::ptrdiff_t strips = 0;
    for (const UpdatedRows& run : op_.updates) strips = std::max<std::ptrdiff_t>(strips, update_of(run).down_strips);
    if (strips > 0) shrunk_ = Inputs(strips * weight_.panel_width / 2 * format_.input_size);
  }

  std::size_t input_bytes() const { return rows_ * (floats_.stride + quantized_.stride + shrunk_.stride); }

  void place_inputs(std::byte* memory) {
    floats_.data = memory;
    quantized_.data = floats_.row(rows_);
    shrunk_.data = quantized_.row(rows_);
  }

  // Normalizes a row, pads it with zeros and converts it.
  void prepare_row(int row, int thread) const {
    const float* values = op_.input.row(row);
    if (op_.norm || weight_.depth != weight_.inputs) {
      auto* staged = context_.per_thread[thread].floats.reserve<float>(weight_.depth);
      if (op_.norm) {
        normalize_row(context_, values, weight_.inputs, *op_.norm, staged);
      } else {
        std::copy_n(values, weight_.inputs, staged);
      }
      std::fill(staged + weight_.inputs, staged + weight_.depth, 0.0F);
      values = staged;
    }
    if (floats_.stride > 0) format_.to_input(values, weight_.depth, floats_.row(row));
    if (!weight_.input_order.empty()) {
      auto* ordered = context_.per_thread[thread].gathered.reserve<float>(weight_.depth);
      std::ranges::transform(weight_.input_order, ordered, [&](int input) { return input < 0 ? 0 : values[input]; });
      std::fill(ordered + weight_.input_order.size(), ordered + weight_.depth, 0.0F);
      values = ordered;
    }
    if (codes_ != nullptr) codes_->to_input(values, weight_.depth, *weight_.blocks, quantized_.row(row));
  }

  // Multiplies each adapter's rows by its `down` matrices.
  static void shrink(Context& context, std::span<const LinearPass> passes) {
    std::vector<ShrinkTask> tasks;
    for (const LinearPass& pass : passes) pass.add_shrink_tasks(tasks);
    context.pool.run(static_cast<int>(tasks.size()),
                     [&](int index, int thread) { tasks[index].pass->shrink_strip(tasks[index], thread); });
  }

  void add_shrink_tasks(std::vector<ShrinkTask>& tasks) const {
    for (const UpdatedRows& run : op_.updates) {
      for (int row = run.first; row < run.first + run.count; row += kRowsPerShrink) {
        for (int strip = 0; strip < update_of(run).down_strips; ++strip) {
          tasks.push_back({this, &update_of(run), strip, row, std::min(kRowsPerShrink, run.first + run.count - row)});
        }
      }
    }
  }

  void shrink_strip(const ShrinkTask& task, int thread) const {
    const std::ptrdiff_t width = weight_.panel_width;
    auto* sums = context_.per_thread[thread].floats.reserve<float>(task.rows * width);
    format_.multiply_half({.input = floats_.row(task.row),
                           .input_stride = floats_.stride,
                           .rows = task.rows,
                           .weights = task.update->down.get() + task.strip * task.update->down_strip_bytes,
                           .panels = 1,
                           .depth = weight_.depth,
                           .sums = sums});
    for (int i = 0; i < task.rows; ++i) {
      format_.to_input(sums + i * width, weight_.panel_width / 2,
                       shrunk_.row(task.row + i) + task.strip * width / 2 * format_.input_size);
    }
  }

  void multiply(const LinearTasks::Task& task, int thread) const {
    if (task.panels == 0) return;
    const int first_row = task.first_row;
    const int rows = task.rows;
    const std::ptrdiff_t width = weight_.panel_width;
    auto* sums = context_.per_thread[thread].floats.reserve<float>(task.panels * width * rows);
    for (int index = 0; index < task.panels; ++index) prefetch_updates(task.panel(index));
    const Inputs& inputs = codes_ != nullptr ? quantized_ : floats_;
    (codes_ != nullptr ? codes_->multiply : format_.multiply)({.input = inputs.row(first_row),
                                                               .input_stride = inputs.stride,
                                                               .rows = rows,
                                                               .weights = weight_.panel(task.first_panel),
                                                               .panels = task.panels,
                                                               .depth = weight_.depth,
                                                               .blocks = weight_.blocks.value_or(BlockFormat{}),
                                                               .sums = sums,
                                                               .panel_stride = task.panel_stride});
    for (int index = 0; index < task.panels; ++index, sums += width * rows) {
      const int panel = task.panel(index);
      int finished = first_row;
      const auto finish_up_to = [&](int end, const std::vector<float>* scale, const std::vector<float>& bias) {
        finish(panel, finished, end - finished, sums + (finished - first_row) * width, scale, bias);
        finished = end;
      };
      for (const UpdatedRows& run : op_.updates) {
        const int begin = std::max(run.first, first_row);
        const int end = std::min(run.first + run.count, first_row + rows);
        if (begin >= end) continue;
        const PackedUpdate& update = update_of(run);
        expand(update, panel, begin, end - begin, sums + (begin - first_row) * width);
        if (update.scale.empty() && update.bias.empty()) continue;
        finish_up_to(begin, nullptr, weight_.bias);
        finish_up_to(end, &update.scale, update.bias.empty() ? weight_.bias : update.bias);
      }
      finish_up_to(first_row + rows, nullptr, weight_.bias);
    }
  }

  // They arrive while the base weights are multiplied.
  void prefetch_updates(int panel) const {
    for (const UpdatedRows& run : op_.updates) {
      const PackedUpdate& update = update_of(run);
      const PackedUpdate::Strip& last = update.up_strips[2 * panel + 1];
      const std::size_t end =
          last.offset + static_cast<std::size_t>(last.ranks) * weight_.panel_width / 2 * format_.stored_size;
      for (std::size_t offset = update.up_strips[std::size_t{2} * panel].offset; offset < end; offset += kCacheLine) {
        __builtin_prefetch(update.up.get() + offset, 0, 2);
      }
    }
  }

  void expand(const PackedUpdate& update, int panel, int row, int rows, float* sums) const {
    for (int half = 0; half < 2; ++half) {
      const PackedUpdate::Strip& strip = update.up_strips[2 * panel + half];
      if (strip.ranks == 0) continue;
      format_.multiply_half({.input = shrunk_.row(row) + std::ptrdiff_t{strip.first_rank} * format_.input_size,
                             .input_stride = shrunk_.stride,
                             .rows = rows,
                             .weights = update.up.get() + strip.offset,
                             .panels = 1,
                             .depth = strip.ranks,
                             .sums = sums + half * weight_.panel_width / 2,
                             .add_to_sums = true});
    }
  }

  void finish(int panel, int row, int rows, const float* sums, const std::vector<float>* scale,
              const std::vector<float>& bias) const {
    const std::size_t lane = static_cast<std::size_t>(panel) * weight_.panel_width;
    const int column = panel * weight_.outputs_per_panel;
    context_.kernels.finish({.sums = sums,
                             .rows = rows,
                             .scale = scale == nullptr || scale->empty() ? nullptr : &(*scale)[lane],
                             .bias = bias.empty() ? nullptr : &bias[lane],
                             .activation = op_.activation,
                             .gated = weight_.gated,
                             .accumulate = op_.accumulate,
                             .output = op_.output.row(row) + column,
                             .output_stride = op_.output.stride,
                             .output_width = std::min(weight_.outputs_per_panel, weight_.outputs - column),
                             .cap = op_.cap});
  }

  Context& context_;
  const LinearOp& op_;
  const PackedWeight& weight_;
  const FormatKernels& format_;
  const CodeKernels* codes_;  // Null unless the weight is quantized.
  int rows_;
  LinearTasks tasks_;
  Inputs floats_;
  Inputs quantized_;
  Inputs shrunk_;
};

}  // namespace

void run(Context& context, const LinearOp& op) {
  if (as_per_head(op.weight) != nullptr) return multiply_heads(context, op);
  if (op.input.count == 0) return;
  LinearPass pass(context, op, context.pool.threads());
  pass.is_tall() ? pass.run_in_bands() : pass.run();
}

void linear_group(Context& context, std::span<const LinearOp> ops) {
  std::vector<LinearPass> passes;
  passes.reserve(ops.size());
  for (const LinearOp& op : ops) {
    if (op.input.count > 0) passes.emplace_back(context, op, context.pool.threads(), static_cast<int>(ops.size()));
  }
  if (!passes.empty()) LinearPass::run_together(context, passes);
}

void run(Context& context, const EmbedOp& op) {
  const auto& table = static_cast<const PackedWeight&>(*op.table);
  context.pool.run(op.tokens.size(), [&](int row, int thread) {
    float* output = op.output.row(row);
    const int index = op.tokens.values[row].resolve(op.tokens.futures) - op.first_token;
    if (index < 0 || index >= table.outputs) {
      if (op.clears) std::fill_n(output, table.inputs, 0.0F);
      return;
    }
    Context::PerThread& scratch = context.per_thread[thread];
    auto* values = scratch.floats.reserve<float>(table.depth);
    unpack_output(context, table, index, scratch.bytes, values);
    // Adding zero makes a negative zero positive, as the sum over ranks does.
    for (int i = 0; i < table.inputs; ++i) output[i] = 0 + values[i] * op.scale;
  });
}

}  // namespace outrider::cpu
