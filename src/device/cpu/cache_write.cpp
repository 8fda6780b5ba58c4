#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "device/cpu/operations.h"
#include "device/cpu/paged_tensors.h"
#include "device/cpu/tiled_cache.h"

namespace outrider::cpu {
namespace {

constexpr int kRowsPerTask = 64;

bool can_be_stored(const Context& context, DType dtype, const float* head, int depth) {
  return context.kernels.largest_magnitude(head, depth) <= (dtype == DType::kFloat16 ? 65504 : 0x1p127F);
}

// Turns a key and the value after it into a lane's contents.
void encode_lane(const Context& context, DType dtype, float* key, int depth, std::byte* lane) {
  // Attention multiplies the values of slots that a row does not see by zero, which is harmless only if they are
  // finite. So a value that cannot be stored is replaced, and its key made NaN: rows that do see it still fail.
  float* value = key + depth;
  if (!can_be_stored(context, dtype, value, depth)) {
    std::fill_n(value, depth, 0.0F);
    key[0] = std::numeric_limits<float>::quiet_NaN();
  }
  const FormatKernels& format = context.format(dtype);
  if (format.scaled_to != 0) {
    const float scales[] = {scale_for_bytes(context, key, depth, format.scaled_to),
                            scale_for_bytes(context, value, depth, format.scaled_to)};
    std::memcpy(lane + std::ptrdiff_t{2} * depth, scales, sizeof scales);
  }
  format.to_stored(key, 2 * depth, lane);
}

// The same for a key that is also the value. Its last feature is no part of that, and so can hold the NaN.
void encode_latent_lane(const Context& context, DType dtype, float* key, int depth, std::byte* lane) {
  if (!can_be_stored(context, dtype, key, depth)) {
    std::fill_n(key, depth, 0.0F);
    key[depth - 1] = std::numeric_limits<float>::quiet_NaN();
  }
  const FormatKernels& format = context.format(dtype);
  if (format.scaled_to != 0) {
    const float scale = scale_for_bytes(context, key, depth, format.scaled_to);
    std::memcpy(lane + depth, &scale, sizeof scale);
  }
  format.to_stored(key, depth, lane);
}

void rotate_neighbors(float* features, const float* cosines, const float* sines, int pairs) {
  for (int i = 0; i < pairs; ++i, features += 2) {
    const float x = features[0];
    const float y = features[1];
    features[0] = x * cosines[i] - y * sines[i];
    features[1] = y * cosines[i] + x * sines[i];
  }
}

}  // namespace

float scale_for_bytes(const Context& context, float* values, int count, float wanted) {
  const float largest = context.kernels.largest_magnitude(values, count);
  const float factor = largest > 1e-30F && std::isfinite(largest) ? wanted / largest : 0;
  std::transform(values, values + count, values, [factor](float value) { return factor > 0 ? value * factor : 0; });
  return largest / wanted;
}

void run(Context& context, const PositionHeadsOp& op) {
  if (op.input.is_empty()) return;
  const int pairs = op.rotation.width / 2;
  const auto rotate = op.interleaved ? rotate_neighbors : context.kernels.rotate;
  context.for_each_row(op.input.count, op.input.width, [&](int row, int thread) {
    auto* sines = context.per_thread[thread].floats.reserve<float>(pairs);
    for (int i = 0; i < pairs; ++i) sines[i] = op.rotation.row(row)[pairs + i] * (op.turns_back ? -1.0F : 1.0F);
    std::optional<NormOp> norm = op.norm;
    for (int first = 0; first < op.input.width; first += op.head_dim) {
      float* head = op.output.row(row) + first;
      std::memmove(head, op.input.row(row) + first, op.head_dim * sizeof(float));
      if (norm) normalize_row(context, head, op.head_dim, *norm, head);
      if (norm && op.norm_spans_heads) norm->weight += op.head_dim;
      if (pairs > 0) rotate(head + op.first_rotated, op.rotation.row(row), sines, pairs);
    }
  });
}

void run(Context& context, const CacheWriteOp& op) {
  const PagedBatch& batch = *op.batch;
  const auto& cache = static_cast<const TiledCache&>(*op.cache);
  const CacheShape& shape = cache.shape();
  const int depth = cache.depth();
  const int rows = op.keys.count;
  const int queries_per_key = op.queries.width / (shape.kv_heads * shape.head_dim);
  const int bands = divide_up(rows, kRowsPerTask);

  const auto position_head = [&](float* head, const std::optional<NormOp>& norm, int row) {
    if (norm) normalize_row(context, head, shape.head_dim, *norm, head);
    const int pairs = op.rotation.width / 2;
    const auto rotate = op.interleaved ? rotate_neighbors : context.kernels.rotate;
    if (pairs > 0) rotate(head + op.first_rotated, op.rotation.row(row), op.rotation.row(row) + pairs, pairs);
  };
  context.pool.run(shape.kv_heads * bands, [&](int task, int thread) {
    const std::ptrdiff_t size = shape.head_dim;
    const int head = task % shape.kv_heads;
    const int first = task / shape.kv_heads * kRowsPerTask;
    Context::PerThread& scratch = context.per_thread[thread];
    auto* key = scratch.floats.reserve<float>(std::size_t{2} * depth);
    float* value = key + depth;
    auto* stored = scratch.bytes.reserve<std::byte>(2 * cache.lane_bytes());
    std::byte* present = stored + cache.lane_bytes();
    std::fill_n(key, 2 * depth, 0.0F);
    for (int row = first; row < std::min(rows, first + kRowsPerTask); ++row) {
      const int sequence = batch.sequence_of(op.first_row + row);
      if (sequence == PagedBatch::kPadding) break;
      for (int query = head * queries_per_key; query < (head + 1) * queries_per_key; ++query) {
        position_head(op.queries.row(row) + query * size, op.query_norm, row);
      }
      if (op.keys.width == 0) continue;
      std::copy_n(op.keys.row(row) + head * size, size, key);
      position_head(key, op.key_norm, row);
      if (shape.latent_dim > 0) {
        std::fill(key + size, key + depth, 0.0F);
        encode_latent_lane(context, shape.dtype, key, depth, stored);
      } else {
        std::copy_n(op.values.row(row) + head * size, size, value);
        if (op.value_norm) normalize_row(context, value, shape.head_dim, *op.value_norm, value);
        encode_lane(context, shape.dtype, key, depth, stored);
      }
      const int position = batch.cached_position(op.first_row + row).resolve(batch.futures());
      const int slot = batch.table(sequence).slot_of(op.group, position);
      // A prefix hit may compute its last token again, to the same bits, while the second tier's thread reads the
      // block.
      const bool may_be_shared = (position + 1) % batch.table(sequence).block_size == 0 &&
                                 op.first_row + row == batch.layout().sequences[sequence].first_row;
      if (may_be_shared) cache.read_lane(cache.tile(op.layer, head, slot), slot % kTileSlots, present);
      if (may_be_shared && std::equal(stored, present, present)) continue;
      cache.write_lane(stored, cache.tile(op.layer, head, slot), slot % kTileSlots);
    }
  });
}

// A node's row lies at or after its position, so ascending moves overwrite nothing that is still to move.
void run(Context& context, const KeepPathsOp& op) {
  keep_tensor_paths(op);
  if (op.cache == nullptr) return;
  const auto& cache = static_cast<const TiledCache&>(*op.cache);
  std::vector<std::pair<int, int>> moves;
  for (const auto& [tree, table, position] : op.paths) {
    for (int step = 1; tree.nodes > 0 && step <= op.futures[tree.accepted()]; ++step) {
      const int node = op.futures[tree.node(step)];
      for (int group = 0; node != step && group < op.groups; ++group)
        moves.emplace_back(table.slot_of(group, position + node), table.slot_of(group, position + step));
    }
  }
  const int heads = cache.shape().kv_heads;
  context.pool.run(moves.empty() ? 0 : cache.shape().layers * heads, [&](int task, int thread) {
    auto* lane = context.per_thread[thread].bytes.reserve<std::byte>(cache.lane_bytes());
    for (const auto& [from, to] : moves) {
      cache.read_lane(cache.tile(task / heads, task % heads, from), from % kTileSlots, lane);
      cache.write_lane(lane, cache.tile(task / heads, task % heads, to), to % kTileSlots);
    }
  });
}

}  // namespace outrider::cpu
