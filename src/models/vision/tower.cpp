#include "models/vision/tower.h"

#include "base/rounding.h"
#include "models/layers/adaptation.h"
#include "models/weights/tensor_views.h"

namespace outrider {
namespace {

constexpr int kLaneBlock = 256;

}  // namespace

Tower::Tower(TowerSpec spec, TowerParts parts, DType cache_dtype)
    : rank_(parts.embedding.projection.rank()),
      spec_(std::move(spec)),
      parts_(std::move(parts)),
      cache_dtype_(cache_dtype),
      workspace_(rank_.device()),
      rotation_(rank_.device()),
      memory_{Scratch(rank_.device()), Scratch(rank_.device()), Scratch(rank_.device())} {
  parts_.embedding.projection.split({Split::Kind::kReplicated});
  parts_.embedding.table.split({Split::Kind::kReplicated});
  for (const TowerLayer& layer : parts_.layers) layer.shard();
  if (!parts_.layers.empty()) parts_.layers.front().add_to(halves_[0], halves_[1]);
  if (parts_.frequencies.empty()) return;

  std::vector<float> both = parts_.frequencies;
  both.insert(both.end(), parts_.frequencies.begin(), parts_.frequencies.end());
  std::vector<int> axes(parts_.frequencies.size(), parts_.turns_by_column_first ? 1 : 0);
  axes.resize(both.size(), parts_.turns_by_column_first ? 0 : 1);
  frequencies_ = upload_vector(rank_.device(), both);
  axes_ = upload_ints(rank_.device(), axes);
}

double Tower::operations(int stage, int tile_tokens) const {
  const double merged = spec_.vision.token_patches();
  if (stage == 0) return 2 * merged * static_cast<double>(parts_.embedding.projection.parameters());
  if (stage == stages() - 1) return 4 * static_cast<double>(parts_.connector.first.parameters());
  const PassSize& half = halves_[(stage - 1) % 2];
  return merged * (half.body.operations_per_row + half.operations_per_pair * merged * tile_tokens);
}

int Tower::cached_tokens(int block_rows) const {
  constexpr std::int64_t kMostTokens = 1 << 24;
  int least = 0;
  for (const int tokens : spec_.lanes) least += round_up(tokens, block_rows);
  const std::int64_t fitting = spec_.cache_bytes / Scratch::bytes_for(1, feature_width(), DType::kFloat32);
  return std::max(least, static_cast<int>(std::min(fitting, kMostTokens)) / block_rows * block_rows);
}

int Tower::first_patch(int lane) const {
  int patches = 0;
  for (const int tokens : std::span(spec_.lanes).first(lane))
    patches += round_up(tokens * spec_.vision.token_patches(), kLaneBlock);
  return patches;
}

int Tower::query_width() const {
  return parts_.layers.empty() ? 0 : parts_.layers.front().core.shard_on(rank_).queries.count;
}

CacheShape Tower::cache_shape() const {
  const PagedAttention& core = parts_.layers.front().core;
  const auto [heads, kv_heads, head_dim] = core.state.heads;
  return parallel::cut_cache({1, kv_heads, head_dim, cache_dtype_, heads}, core.shard_on(rank_));
}

void Tower::plan_buffers(BufferPlan& plan) {
  const int merged = spec_.vision.token_patches();
  const int rows = spec_.slice_tokens * merged;
  parts_.embedding.plan_buffers(plan, workspace_.projected, workspace_.attended, rows);
  for (const TowerLayer& layer : parts_.layers) layer.plan_buffers(plan, workspace_, rows);
  parts_.connector.plan_buffers(plan, workspace_, spec_.slice_tokens, merged, hidden_size());
  plan.add_storage(rotation_, rows, 4 * static_cast<int>(parts_.frequencies.size()));
}

std::int64_t Tower::state_bytes(int block_rows) const {
  const int patches = first_patch(static_cast<int>(spec_.lanes.size()));
  return Scratch::bytes_for(patches, hidden_size(), DType::kFloat32) +
         Scratch::bytes_for(patches, query_width(), DType::kFloat32) +
         Scratch::bytes_for(cached_tokens(block_rows), feature_width(), DType::kFloat32) +
         (query_width() > 0 ? patches * rank_.device().bytes_per_slot(cache_shape()) : 0);
}

void Tower::allocate(int block_rows) {
  const int patches = first_patch(static_cast<int>(spec_.lanes.size()));
  residual_ = memory_[0].rows(patches, hidden_size());
  queries_ = memory_[1].rows(patches, query_width());
  features_ = memory_[2].rows(cached_tokens(block_rows), feature_width());
  blocks_ = upload_ints(rank_.device(), consecutive(0, patches / kLaneBlock));
  if (query_width() > 0) keys_ = rank_.device().make_cache(cache_shape(), patches);
}

PatchPlaces Tower::places_of(const TowerSlice& slice) const {
  const int side = spec_.vision.merge;
  PatchPlaces grid{slice.rows * side, slice.columns * side};
  for (int token = slice.first; token < slice.first + slice.count; ++token) {
    for (int patch = 0; patch < side * side; ++patch)
      grid.places.push_back({token / slice.columns * side + patch / side, token % slice.columns * side + patch % side});
  }
  return grid;
}

PagedBatch Tower::batch_of(const TowerSlice& slice) const {
  const int merged = spec_.vision.token_patches();
  ForwardBatch batch;
  batch.add_sequence({});
  batch.add_chain(std::vector<TokenId>(std::size_t{1} * slice.count * merged), slice.first * merged);
  for (ForwardBatch::Row& row : batch.rows) row.ahead = slice.rows * slice.columns * merged - 1 - row.position;
  return {std::move(batch), {{blocks_.get() + first_patch(slice.lane) / kLaneBlock, kLaneBlock}}, nullptr};
}

Rows Tower::rotate(const PatchPlaces& places) {
  if (!frequencies_) return {};
  std::vector<FutureInt> positions;
  for (const auto [y, x] : places.places) positions.insert(positions.end(), {{y}, {x}});
  const Rows rows =
      rotation_.rows(static_cast<int>(places.places.size()), 4 * static_cast<int>(parts_.frequencies.size()));
  rank_.run(
      RotationOp{.positions = {positions}, .frequencies = frequencies_.get(), .output = rows, .axes = axes_.get()});
  return rows;
}

void Tower::connect(const Connector& connector, int level, const TowerSlice& slice, Rows patches,
                    const Adaptation* adaptation) {
  const Rows tokens = connector.apply(patches, spec_.vision.token_patches(), workspace_, adaptation);
  const Rows cached = features_.columns(level * tokens.width, tokens.width);
  for (const auto& [row, feature, count] : slice.outputs)
    rank_.run(CopyOp{tokens.slice(row, count), cached.slice(feature, count)});
}

void Tower::run(const TowerSlice& slice, const Adaptation* adaptation) {
  const int merged = spec_.vision.token_patches();
  const int first = first_patch(slice.lane) + slice.first * merged;
  const Rows residual = residual_.slice(first, slice.count * merged);
  if (slice.stage == stages() - 1) return connect(parts_.connector, 0, slice, residual, adaptation);
  std::vector<AdaptedRows> adapted;
  add_adapted_rows(adapted, 0, residual.count, adaptation);
  if (slice.stage == 0) {
    return parts_.embedding.apply(spec_, slice.patches, places_of(slice), workspace_.projected, workspace_.attended,
                                  residual, adapted);
  }

  const int layer = (slice.stage - 1) / 2;
  const Rows queries = queries_.slice(first, residual.count);
  const PagedBatch batch = batch_of(slice);
  ForwardContext context{
      .rank = rank_, .batch = batch, .residual = residual, .adapted = std::move(adapted), .state = {keys_.get()}};
  if (slice.stage % 2 == 1) {
    context.rotation = rotate(places_of(slice));
    return parts_.layers[layer].cache_keys(context, workspace_, queries);
  }
  parts_.layers[layer].attend(context, workspace_, queries);
  for (int level = 1; const auto& [tapped, connector] : parts_.deepstack) {
    if (tapped == layer) connect(connector, level, slice, residual, adaptation);
    ++level;
  }
}

}  // namespace outrider
