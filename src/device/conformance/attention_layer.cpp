#include "device/conformance/attention_layer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace outrider::conformance {
namespace {

constexpr int kSequences = 4;
constexpr int kLayer = 1;
constexpr int kGroups = 2;

CacheShape cache_shape(const AttentionCase& shape) {
  return {kLayer + 1, shape.shape.kv_heads, shape.shape.head_dim, shape.dtype, shape.shape.heads, shape.latent_dim};
}

// A view leaves out its first head.
CacheShape stored_shape(const AttentionCase& shape) {
  if (shape.stored_dim == 0) return cache_shape(shape);
  return {1, 1 + 2 * (kLayer + 1) * shape.shape.kv_heads, shape.stored_dim, shape.dtype};
}

}  // namespace

std::string AttentionCase::name() const {
  return fmt::format("{}, {} heads of {} on {}{}{}{}", name_of(dtype), shape.heads, shape.head_dim, shape.kv_heads,
                     window > 0 ? fmt::format(", window {}", window) : "",
                     latent_dim > 0 ? fmt::format(", latent {}", latent_dim) : "",
                     stored_dim > 0 ? fmt::format(", stored in heads of {}", stored_dim) : "");
}

float AttentionCase::scale() const { return 1 / std::sqrt(static_cast<float>(shape.head_dim)); }

Matrix AttentionCase::attend(const Matrix& projections) const {
  const int size = shape.head_dim;
  const int seen = window > 0 ? std::min(window, projections.count) : projections.count;
  const Matrix rows = projections.slice(projections.count - seen, seen);
  Matrix output(1, output_width());
  for (int head = 0; head < shape.heads; ++head) {
    const int key = shape.query_width() + head / (shape.heads / shape.kv_heads) * size;
    const Matrix scores = product(rows.slice(seen - 1, 1).columns(head * size, size), rows.columns(key, size));
    const int value = latent_dim > 0 ? key : key + shape.key_width();
    std::vector<double> sums(value_dim());
    double total = has_sinks ? std::exp(sink(head)) : 0;
    for (int row = 0; row < seen; ++row) {
      const double score = double{scores.values[row]} * scale();
      const double weight = std::exp(cap != 0 ? cap * std::tanh(score / cap) : score);
      for (int i = 0; i < value_dim(); ++i) sums[i] += weight * rows.at(row, value + i);
      total += weight;
    }
    for (int i = 0; i < value_dim(); ++i) output.at(0, head * value_dim() + i) = static_cast<float>(sums[i] / total);
  }
  return output;
}

AttentionLayer::AttentionLayer(Trial& trial, Device& device, const AttentionCase& shape, int block_size,
                               Matrix projections)
    : trial_(trial),
      device_(device),
      case_(shape),
      block_size_(block_size),
      layout_(block_size % 2 == 0 ? Layout::kAligned : Layout::kSkewed),
      projections_(std::move(projections)),
      blocks_each_(projections_.count / block_size + 1),
      stored_(stored_shape(shape)),
      cache_(device.make_cache(stored_, kSequences * blocks_each_ * block_size)),
      view_(device.view_cache(*cache_, shape.stored_dim > 0 ? 1 : 0, cache_shape(shape))) {
  // The sequences' blocks alternate, and descend. The first group's are all block 0.
  for (int sequence = 0; sequence < kSequences; ++sequence) {
    for (int block = blocks_each_ - 1; block >= 0; --block)
      blocks_.insert(blocks_.end(), {0, block * kSequences + sequence});
  }
  tables_ = upload_ints(device, blocks_);
}

void AttentionLayer::share_prefix(int sequence, int source, int end) {
  const std::ptrdiff_t each = std::ptrdiff_t{blocks_each_} * kGroups;
  std::copy_n(blocks_.begin() + source * each, end / block_size_ * kGroups, blocks_.begin() + sequence * each);
  tables_ = upload_ints(device_, blocks_);
}

BlockTableView AttentionLayer::table(int sequence) const {
  return {tables_.get() + std::ptrdiff_t{sequence} * blocks_each_ * kGroups, block_size_, kGroups};
}

PagedBatch AttentionLayer::paged(const ForwardBatch& batch) const {
  std::vector<BlockTableView> tables;
  for (const ForwardBatch::Sequence& sequence : batch.sequences) tables.push_back(table(sequence.slot));
  return {batch, tables, futures()};
}

void AttentionLayer::add_chain(ForwardBatch& batch, int sequence, int first, int count, int first_position) const {
  batch.add_sequence({sequence, first_position});
  batch.add_chain(counting(first, count), first);
}

ForwardBatch AttentionLayer::chain(int first, int count) const {
  ForwardBatch batch;
  add_chain(batch, 0, first, count);
  return batch;
}

void AttentionLayer::spoil() {
  ForwardBatch batch;
  for (int sequence = 0; sequence < kSequences; ++sequence) add_chain(batch, sequence, 0, blocks_each_ * block_size_);
  const PagedBatch whole = paged(batch);
  const int width = stored_.kv_heads * stored_.head_dim;
  const Placed keys = trial_.place(Matrix(batch.size(), width, std::numeric_limits<float>::quiet_NaN()));
  const Placed values = trial_.place(Matrix(batch.size(), width, 6e4F));
  for (int layer = 0; layer < stored_.layers; ++layer) {
    device_.run(CacheWriteOp{.queries = keys.rows.columns(0, 0),
                             .keys = keys.rows,
                             .values = values.rows,
                             .cache = cache_.get(),
                             .layer = layer,
                             .batch = &whole,
                             .group = kGroups - 1});
  }
}

Placed AttentionLayer::write(const ForwardBatch& batch, const CacheWriteOp& op, bool stores) {
  std::vector<int> tokens;
  for (const ForwardBatch::Row& row : batch.rows) tokens.push_back(std::max(row.token, 0));
  const PagedBatch whole = paged(batch);
  Placed placed = trial_.place(projections_.gathered(tokens), layout_);
  const int queries = case_.shape.query_width();
  const int keys = case_.shape.key_width();
  const int cut = placed.rows.count / 3;
  for (const auto& [first, count] : {std::pair(0, cut), std::pair(cut, placed.rows.count - cut)}) {
    if (count == 0) continue;
    const Rows rows = placed.rows.slice(first, count);
    const Rows values = case_.latent_dim > 0 ? Rows{} : rows.columns(queries + keys, keys);
    device_.run(CacheWriteOp{rows.columns(0, queries), rows.columns(queries, stores ? keys : 0), values, op.query_norm,
                             op.key_norm, op.rotation.slice(first, count), view_.get(), kLayer, first, op.first_rotated,
                             op.interleaved, &whole, kGroups - 1, op.value_norm});
  }
  return placed;
}

Matrix AttentionLayer::attend(const ForwardBatch& batch, const Placed& projections) {
  const Rows queries = projections.rows.columns(0, case_.shape.query_width());
  const Placed output = trial_.blank(queries.count, case_.output_width(), layout_);
  std::vector<float> values(case_.shape.heads);
  std::ranges::transform(counting(0, case_.shape.heads), values.begin(), AttentionCase::sink);
  const Buffer sinks = case_.has_sinks ? upload_vector(device_, values) : nullptr;
  const PagedBatch whole = paged(batch);
  device_.run(AttentionOp{queries, view_.get(), kLayer, case_.scale(), case_.window, output.rows, case_.cap,
                          sinks.get(), &whole, kGroups - 1, case_.sight});
  return trial_.read(output);
}

}  // namespace outrider::conformance
