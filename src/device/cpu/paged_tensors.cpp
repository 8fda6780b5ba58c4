#include "device/cpu/paged_tensors.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

#include "device/cpu/operations.h"

namespace outrider::cpu {
namespace {

// Calls visit(history, scratch) for each row but the padding.
template <typename Visit>
void for_each_history(Context& context, const PagedBatch& batch, int work, const Visit& visit) {
  const std::vector<RowPath> paths = row_paths(batch);
  context.for_each_row(batch.size(), work, [&](int row, int thread) {
    if (!paths[row].is_padding()) visit(History(paths.data(), row, batch.futures()), context.per_thread[thread]);
  });
}

// As in the KV cache, a block that the second tier is copying may be given the bits that it has.
void store(std::byte* target, const void* source, std::size_t bytes) {
  if (std::memcmp(target, source, bytes) != 0) std::memcpy(target, source, bytes);
}

void write_piece(const Context& context, const PagedTensor& tensor, std::span<const float> values, std::byte* piece,
                 Context::PerThread& scratch) {
  const FormatKernels& format = context.format(tensor.type);
  const int depth = round_up(tensor.piece_dim(), kDepthAlignment);
  auto* padded = scratch.floats.reserve<float>(depth);
  std::fill(std::ranges::copy(values, padded).out, padded + depth, 0.0F);
  if (tensor.is_coded()) {
    const float scale = scale_for_bytes(context, padded, depth, format.scaled_to);
    store(piece + tensor.scale_offset(), &scale, sizeof scale);
  }
  auto* stored = scratch.bytes.reserve<std::byte>(depth * sizeof(float));
  format.to_stored(padded, depth, stored);
  store(piece, stored, std::size_t{1} * tensor.piece_dim() * tensor.element_bytes());
}

void pool_mean(const Context& context, const PoolOp& op, const History& history, const PoolMembers& members,
               Context::PerThread& scratch) {
  const int dim = op.tokens.dim;
  float* output = op.output.row(history.row());
  auto* values = scratch.floats.reserve<float>(dim);
  for (int position = members.first(); position < members.end(); ++position) {
    read_entry(context, history, {op.tokens}, position, 0, values);
    std::transform(values, values + dim, output, output, std::plus());
  }
  for (int i = 0; i < dim; ++i) output[i] /= static_cast<float>(op.ratio);
}

void pool_by_scores(const Context& context, const PoolOp& op, const History& history, const PoolMembers& members,
                    Context::PerThread& scratch) {
  const int dim = op.tokens.dim;
  const std::ptrdiff_t stride = round_up(dim, kDepthAlignment);
  auto* values = scratch.floats.reserve<float>((3 + members.end() - members.first()) * stride);
  float* maxima = values + stride;
  float* totals = maxima + stride;
  const auto scores_of = [&](int position) { return totals + (1 + position - members.first()) * stride; };
  std::fill_n(maxima, dim, std::numeric_limits<float>::lowest());
  std::fill_n(totals, dim, 0.0F);
  for (int position = members.first(); position < members.end(); ++position) {
    float* scores = scores_of(position);
    const float* bias = op.score_bias + std::ptrdiff_t{members.bias_vector(position)} * dim;
    read_entry(context, history, {op.tokens}, position, members.score_vector(position), scores);
    for (int i = 0; i < dim; ++i) maxima[i] = std::max(maxima[i], scores[i] += bias[i]);
  }
  float* output = op.output.row(history.row());
  for (int position = members.first(); position < members.end(); ++position) {
    float* weights = scores_of(position);
    std::transform(weights, weights + dim, maxima, weights, std::minus());
    context.kernels.exponentiate(weights, dim, 0, 1, weights);
    read_entry(context, history, {op.tokens}, position, members.value_vector(position), values);
    for (int i = 0; i < dim; ++i) {
      output[i] += weights[i] * values[i];
      totals[i] += weights[i];
    }
  }
  std::transform(output, output + dim, totals, output, std::divides());
}

}  // namespace

void read_entry(const Context& context, const History& history, const PagedEntries& entries, int entry, int vector,
                float* values) {
  const PagedTensor& tensor = entries.tensor;
  if (history.is_latest(tensor, entry)) {
    std::copy_n(entries.latest.row(history.row()) + std::ptrdiff_t{vector} * tensor.dim, tensor.dim, values);
    return;
  }
  const FormatKernels& format = context.format(tensor.type);
  const int size = tensor.piece_dim();
  for (int index = 0, first = 0; first < tensor.dim; ++index, first += size) {
    const std::byte* piece = history.piece_of(tensor, entry, index, vector);
    float scale = 1;
    if (tensor.is_coded()) std::memcpy(&scale, piece + tensor.scale_offset(), sizeof scale);
    format.from_stored(piece, std::min(size, tensor.dim - first), scale, values + first);
  }
}

// A node's row lies at or after its position, so ascending moves overwrite nothing that is still to move.
void keep_tensor_paths(const KeepPathsOp& op) {
  for (const auto& [tree, table, position] : op.paths) {
    for (int step = 1; tree.nodes > 0 && step <= op.futures[tree.accepted()]; ++step) {
      const int node = op.futures[tree.node(step)];
      if (node == step) continue;
      for (const PagedTensor& tensor : op.tensors) {
        std::memcpy(tensor.piece(table.slot_of(tensor.group, position + step), table.block_size, 0),
                    tensor.piece(table.slot_of(tensor.group, position + node), table.block_size, 0),
                    tensor.bytes_per_slot());
      }
    }
  }
}

void run(Context& context, const PagedWriteOp& op) {
  const PagedTensor& tensor = op.tensor;
  for_each_history(context, *op.batch, op.source.width, [&](const History& history, Context::PerThread& scratch) {
    const int first = std::min(history.first_own_feature(tensor), tensor.dim);
    const std::size_t count = std::min(tensor.piece_dim(), tensor.dim - first);
    for (int vector = 0; vector < op.source.width / tensor.dim; ++vector) {
      const float* values = op.source.row(history.row()) + std::ptrdiff_t{vector} * tensor.dim + first;
      write_piece(context, tensor, {values, count}, history.piece(tensor, history.position(), vector), scratch);
    }
  });
}

void run(Context& context, const PoolOp& op) {
  const int work = op.tokens.vectors * op.tokens.dim * op.ratio;
  for_each_history(context, *op.batch, work, [&](const History& history, Context::PerThread& scratch) {
    const PoolMembers members(history, op.ratio, op.tokens.vectors);
    std::fill_n(op.output.row(history.row()), op.output.width, 0.0F);
    if (members.first() < members.end())
      (op.tokens.vectors == 1 ? pool_mean : pool_by_scores)(context, op, history, members, scratch);
  });
}

void run(Context& /*context*/, const HashNgramsOp& op) {
  const std::vector<RowPath> paths = row_paths(*op.batch);
  const int moduli_each = op.output.width / static_cast<int>(op.multipliers.size() - 1);
  for (int row = 0; row < op.batch->size(); ++row) {
    int* hashes = op.output.row<int>(row);
    std::fill_n(hashes, op.output.width, 0);
    if (paths[row].is_padding()) continue;
    const History history(paths.data(), row, op.batch->futures());
    const TokenId token = op.batch->tokens().values[row].resolve(op.batch->futures());
    store(history.piece(op.tokens, history.position(), 0), &token, sizeof token);
    for (int i = 0; i < op.output.width; ++i) {
      const std::uint64_t hash =
          hash_ngram(history, op.tokens, op.boundary, op.multipliers.data(), 2 + i / moduli_each);
      hashes[i] = static_cast<int>(hash % op.moduli[i]);
    }
  }
}

void run(Context& context, const DilatedConvolutionOp& op) {
  const int dim = op.inputs.dim;
  for_each_history(context, *op.batch, dim * op.taps, [&](const History& history, Context::PerThread& scratch) {
    auto* sums = scratch.floats.reserve<float>(std::size_t{2} * dim);
    float* values = sums + dim;
    std::fill_n(sums, dim, 0.0F);
    for (int tap = 0; tap < op.taps; ++tap) {
      const int position = history.position() - (op.taps - 1 - tap) * op.dilation;
      if (position < history.first_position()) continue;
      read_entry(context, history, {op.inputs}, position, 0, values);
      context.kernels.multiply_row(values, dim, op.weights + std::ptrdiff_t{tap} * dim, 1, Activation::kNone, true,
                                   sums);
    }
    context.kernels.activate(sums, dim, Activation::kSilu);
    float* output = op.output.row(history.row());
    std::transform(sums, sums + dim, output, output, std::plus());
  });
}

}  // namespace outrider::cpu
