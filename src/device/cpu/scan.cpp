#include <algorithm>
#include <array>
#include <cmath>

#include "device/cpu/operations.h"

namespace outrider::cpu {
namespace {

// Each strip of a head takes so many steps in turn, whose keys and queries stay in the caches for the next strip.
constexpr int kStepsAtOnce = 32;

float softplus(float x) { return x > 20 ? x : std::log1p(std::exp(x)); }

// Collects one head's steps for the kernel.
class HeadScanner {
 public:
  HeadScanner(const Context& context, const RecurrentLayer& layer, int head, float skip, bool recalls)
      : context_(context), layer_(layer), head_(head), scan_{steps_.data(),         0,    layer.shape.key_dim,
                                                             layer.shape.value_dim, skip, recalls} {}
  HeadScanner(const HeadScanner&) = delete;
  ~HeadScanner() { context_.kernels.scan_head(scan_); }

  float* matrix_in(int state) const {
    return state == kNoState ? nullptr : layer_.states.row(state) + std::ptrdiff_t{head_} * layer_.shape.head_floats();
  }
  int key_column() const { return layer_.shape.key_head_of(head_) * layer_.shape.key_dim; }
  int value_column() const { return head_ * layer_.shape.value_dim; }

  void add(const ScanStep& step) {
    steps_[scan_.count++] = step;
    if (scan_.count < kStepsAtOnce) return;
    context_.kernels.scan_head(scan_);
    scan_.count = 0;
  }

 private:
  const Context& context_;
  const RecurrentLayer& layer_;
  int head_;
  std::array<ScanStep, kStepsAtOnce> steps_;
  HeadScan scan_;
};

// The lengths of the key and the query go into the factors, so neither is rewritten.
void set_factors(const Context& context, const ScanOp& op, int row, int head, ScanStep& step) {
  const RecurrentShape& shape = op.layer.shape;
  const float time = std::clamp(softplus(op.steps.row(row)[head] + op.parameters[head]), op.least_step, op.most_step);
  const PairProducts products = context.kernels.pair_products(step.query, step.key, shape.key_dim);
  step.decay = std::exp(op.parameters[shape.heads + head] * time);
  float query_scale = 1;
  if (op.strengths.is_empty()) {
    step.strength = time;
  } else {
    const float key_scale = 1 / std::sqrt(products.keys + ScanOp::kLengthEpsilon);
    query_scale = 1 / std::sqrt((products.queries + ScanOp::kLengthEpsilon) * static_cast<float>(shape.key_dim));
    step.recall = step.decay * key_scale;
    step.strength = key_scale / (1 + std::exp(-op.strengths.row(row)[head]));
  }
  step.carry = query_scale * step.decay;
  step.overlap = query_scale * products.both;
}

void scan_run(Context& context, const ScanOp& op, const RecurrentBatch::Run& run, int head, int thread) {
  const RecurrentBatch& batch = *op.batch;
  const RecurrentShape& shape = op.layer.shape;
  HeadScanner scanner(context, op.layer, head, op.parameters[2 * shape.heads + head], !op.strengths.is_empty());
  float* own = scanner.matrix_in(run.state);
  float* drafted = context.per_thread[thread].floats.reserve<float>(shape.head_floats());
  if (run.position.resolve(batch.futures()) == 0) std::fill_n(own, shape.head_floats(), 0.0F);
  const float* reached = own;
  for (const RecurrentBatch::Visit& visit : batch.visits().subspan(run.first_visit, run.visits)) {
    const float* input = op.input.row(visit.row);
    ScanStep step{.query = input + scanner.key_column(),
                  .key = input + shape.key_width() + scanner.key_column(),
                  .value = input + shape.key_width() + shape.key_width() + scanner.value_column(),
                  .output = op.output.row(visit.row) + scanner.value_column(),
                  .source = visit.restarts ? own : reached};
    if (visit.advances) reached = step.target = visit.is_kept ? own : drafted;
    if (visit.may_save) step.copy = scanner.matrix_in(run.save_after(visit.row, batch.saves().data(), batch.futures()));
    set_factors(context, op, visit.row, head, step);
    if (visit.record != RecurrentBatch::kNoRecord && !op.layer.records.is_empty()) {
      float* record = op.layer.records.row(visit.record);
      if (head % (shape.heads / shape.key_heads) == 0)
        std::copy_n(step.key, shape.key_dim, record + shape.keys_offset() + scanner.key_column());
      step.record = record + shape.writes_offset() + scanner.value_column();
      record[shape.decays_offset() + head] = step.decay;
    }
    scanner.add(step);
  }
}

void keep_writes(const Context& context, const KeepDraftsOp& op, const RecurrentLayer& layer,
                 const KeepDraftsOp::Path& path, int head) {
  HeadScanner scanner(context, layer, head, 0, false);
  float* own = scanner.matrix_in(path.run.state);
  for (int step = 1; step <= op.futures[path.tree.accepted()]; ++step) {
    const float* record = layer.records.row(path.record(step, op.futures));
    scanner.add({.key = record + layer.shape.keys_offset() + scanner.key_column(),
                 .value = record + layer.shape.writes_offset() + scanner.value_column(),
                 .source = own,
                 .target = own,
                 .copy = scanner.matrix_in(path.save_after(step, op.saves.data(), op.futures)),
                 .decay = record[layer.shape.decays_offset() + head]});
  }
}

}  // namespace

// Neighbouring tasks are of one head in turn of each sequence, so that a long prompt's spread over the threads.
void run(Context& context, const ScanOp& op) {
  const auto runs = static_cast<int>(op.batch->runs().size());
  context.pool.run(runs * op.layer.shape.heads, [&](int task, int thread) {
    scan_run(context, op, op.batch->runs()[task % runs], task / runs, thread);
  });
}

void run(Context& context, const KeepDraftsOp& op) {
  std::vector<const KeepDraftsOp::Path*> paths;
  for (const KeepDraftsOp::Path& path : op.paths) {
    if (op.futures[path.tree.accepted()] > 0) paths.push_back(&path);
  }
  int parts = 1;  // A layer's inputs, and each of its heads.
  for (const RecurrentLayer& layer : op.layers) parts = std::max(parts, layer.shape.heads + 1);
  const auto layers = static_cast<int>(op.layers.size());
  context.pool.run(static_cast<int>(paths.size()) * layers * parts, [&](int task, int /*thread*/) {
    const RecurrentLayer& layer = op.layers[task / parts % layers];
    const KeepDraftsOp::Path& path = *paths[task / parts / layers];
    if (task % parts < layer.shape.heads) keep_writes(context, op, layer, path, task % parts);
    if (task % parts == layer.shape.heads) keep_inputs(op, layer, path);
  });
}

void run(Context& context, const GatedNormOp& op) {
  if (op.input.is_empty()) return;
  const FloatKernels& kernels = context.kernels;
  context.for_each_row(op.input.count, op.input.width, [&](int row, int /*thread*/) {
    const int width = op.input.width;
    float* output = op.output.row(row);
    if (op.gates_first)
      kernels.multiply_row(op.input.row(row), width, op.gates.row(row), 1, op.activation, false, output);
    const float* input = op.gates_first ? output : op.input.row(row);
    for (int first = 0; first < width; first += op.group) {
      kernels.normalize(input + first, op.group, op.weight + (op.shares_weight ? 0 : first), nullptr, op.epsilon, false,
                        output + first);
    }
    if (!op.gates_first) kernels.multiply_row(output, width, op.gates.row(row), 1, op.activation, false, output);
  });
}

}  // namespace outrider::cpu
