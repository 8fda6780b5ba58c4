#include "device/cuda/kernels/paged_tensors.h"

#include <algorithm>
#include <array>

#include "device/cuda/operations.h"

// The operations on paged tensors.
namespace outrider::cuda {
namespace {

// More would leave the block that chooses among their candidates with too many.
constexpr int kMostIndexShares = 32;

// What a batch's layers share on the GPU, during one epoch of the queue.
struct StagedPaths {
  const Queue* queue = nullptr;
  std::uint64_t epoch = 0;
  const RowPath* paths = nullptr;
};

BatchPaths stage_paths(Queue& queue, const PagedBatch& batch) {
  const auto* staged = std::any_cast<StagedPaths>(&batch.memo());
  if (staged == nullptr || staged->queue != &queue || staged->epoch != queue.epoch())
    staged = &batch.memo().emplace<StagedPaths>(&queue, queue.epoch(), queue.stage(row_paths(batch)));
  return {staged->paths, batch.futures()};
}

}  // namespace

void keep_tensor_paths(Context& context, const KeepPathsOp& op) {
  if (op.paths.empty() || op.tensors.empty()) return;
  Queue& queue = context.queue;
  queue.push(keep_tensor_slots({queue.stage(op.tensors), queue.stage(op.paths), op.futures,
                                static_cast<int>(op.tensors.size()), static_cast<int>(op.paths.size())}));
}

void run(Context& context, const PagedWriteOp& op) {
  if (op.source.is_empty()) return;
  context.queue.push(write_pieces({stage_paths(context.queue, *op.batch), op.source, op.tensor}));
}

void run(Context& context, const PoolOp& op) {
  if (op.output.is_empty()) return;
  context.queue.push(pool_runs({stage_paths(context.queue, *op.batch), op.tokens, op.score_bias, op.output, op.ratio}));
}

void run(Context& context, const IndexOp& op) {
  if (op.chosen.is_empty()) return;
  Queue& queue = context.queue;
  const int rows = op.chosen.count;
  const int shares = std::clamp(queue.traits().multiprocessors / rows, 1, kMostIndexShares);
  const std::size_t count = shares > 1 ? std::size_t{1} * rows * shares * (op.chosen.width - 1) : 0;
  auto* candidates = context.partials.reserve<Candidate>(queue, count);  // It may wait, so nothing is staged before it.
  const IndexArgs args{stage_paths(queue, *op.batch), op.queries, op.weights, op.keys, op.chosen, candidates, shares};
  queue.push(score_entries(args));
  if (shares > 1) queue.push(choose_among_candidates(args));
}

void run(Context& context, const SparseAttentionOp& op) {
  if (op.queries.is_empty()) return;
  Queue& queue = context.queue;
  queue.push(attend_sparsely({.batch = stage_paths(queue, *op.batch),
                              .queries = op.queries,
                              .sources = queue.stage(std::array{SparseSources{op.entries, op.recent}}),
                              .chosen = op.chosen,
                              .sinks = op.sinks,
                              .output = op.output,
                              .run = op.run,
                              .window = op.window,
                              .kv_heads = op.kv_heads,
                              .key_dim = op.key_dim(),
                              .latent_dim = op.latent_dim,
                              .scale = op.scale}));
}

void run(Context& context, const HashNgramsOp& op) {
  if (op.output.is_empty()) return;
  Queue& queue = context.queue;
  const HashNgramsArgs args{.batch = stage_paths(queue, *op.batch),
                            .tokens = op.tokens,
                            .row_tokens = queue.stage(op.batch->tokens().values),
                            .multipliers = queue.stage(op.multipliers),
                            .moduli = queue.stage(op.moduli),
                            .output = op.output,
                            .boundary = op.boundary,
                            .moduli_each = op.output.width / static_cast<int>(op.multipliers.size() - 1)};
  queue.push(write_tokens(args));
  queue.push(hash_ngrams(args));
}

void run(Context& context, const DilatedConvolutionOp& op) {
  if (op.output.is_empty()) return;
  context.queue.push(convolve_dilated(
      {stage_paths(context.queue, *op.batch), op.inputs, op.weights, op.output, op.taps, op.dilation}));
}

}  // namespace outrider::cuda
