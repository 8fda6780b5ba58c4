#include "engine/scheduling/tower_scheduler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/rounding.h"

namespace outrider {
namespace {

// Of a step. Without a stream to keep going, it only has to let new requests in.
constexpr double kTowerSecondsBesideStreams = 0.15;
constexpr double kTowerSecondsAlone = 0.5;
constexpr int kFewestSlicePatches = 64;

std::span<const PlacedTile> tiles_ending_after(const Sequence& sequence, int position) {
  const std::vector<PlacedTile>& images = sequence.request->images;
  return {std::ranges::upper_bound(images, position, {}, &PlacedTile::end), images.end()};
}

// For a tile's tokens from `first` on, which are the rows from `row` on.
void add_runs(const EncoderCache::Entry& entry, int first, int count, int row, std::vector<ImageRun>& runs) {
  constexpr int kBlock = EncoderCache::kBlockRows;
  for (const int end = first + count; first < end;) {
    const ImageRun run{row, entry.blocks[first / kBlock] * kBlock + first % kBlock,
                       std::min(kBlock - first % kBlock, end - first)};
    ImageRun* last = runs.empty() ? nullptr : &runs.back();
    if (last != nullptr && last->row + last->count == run.row && last->feature + last->count == run.feature) {
      last->count += run.count;
    } else {
      runs.push_back(run);
    }
    first += run.count;
    row += run.count;
  }
}

// An image's tokens have one time and their own row and column, and the text goes on after the largest of those.
void shift_for_mrope(std::span<const PlacedTile> images, std::span<ForwardBatch::Row> rows) {
  int shift = 0;
  for (ForwardBatch::Row& row : rows) {
    for (; !images.empty() && images.front().end() <= row.position; images = images.subspan(1)) {
      const ImageTile& tile = *images.front().tile;
      shift += std::max(tile.rows, tile.columns) - tile.tokens();
    }
    const int token = images.empty() ? 0 : std::max(row.position - images.front().position, 0);
    const int columns = images.empty() ? 1 : images.front().tile->columns;
    row.rotary_shift = {shift - token, shift - token + token / columns, shift - token + token % columns};
  }
}

}  // namespace

TowerScheduler::TowerScheduler(const Tower& tower)
    : tower_(tower), cache_(tower.cached_tokens(EncoderCache::kBlockRows)), lanes_(tower.spec().lanes.size()) {}

EncoderCache::Key TowerScheduler::key_of(const Sequence& sequence, const PlacedTile& placed) {
  return {placed.tile->digest, sequence.request->scope};
}

const PlacedTile* TowerScheduler::first_missing(const Sequence& sequence, std::set<const Entry*>* ready) {
  for (const PlacedTile& placed : tiles_ending_after(sequence, sequence.computed)) {
    const Entry* entry = cache_.find(key_of(sequence, placed));
    if (entry == nullptr || !entry->is_ready) return &placed;
    if (ready != nullptr) ready->insert(entry);
  }
  return nullptr;
}

// A tile goes in the smallest lane that holds it, so a huge image does not hold up ordinary ones.
std::vector<TowerScheduler::Wanted> TowerScheduler::wanted_in(int lane, std::span<Sequence* const> running,
                                                              std::set<const Entry*>& ready) {
  const std::vector<int>& sizes = tower_.spec().lanes;
  std::vector<Wanted> wanted;
  for (Sequence* sequence : running) {
    const PlacedTile* placed = first_missing(*sequence, &ready);
    if (placed != nullptr &&
        std::ranges::count_if(sizes, [&](int most) { return most >= placed->tile->tokens(); }) == lane + 1)
      wanted.push_back({sequence, placed});
  }
  return wanted;
}

TowerBatch TowerScheduler::schedule(std::span<Sequence* const> running, bool has_streams, double most_seconds) {
  TowerBatch batch;
  batch_keys_.clear();
  batch_operations_ = 0;
  const double budget =
      operations_per_second_ * std::min(most_seconds, has_streams ? kTowerSecondsBesideStreams : kTowerSecondsAlone);
  const auto lanes = static_cast<int>(lanes_.size());
  std::set<const Entry*> unused;
  const bool is_shared = lanes > 1 && !wanted_in(1, running, unused).empty();
  // While a large tile lacks room, small ones take no more, so that it comes free.
  bool has_room = true;
  for (int lane = 0; lane < lanes && (has_room || lanes_[lane].job); ++lane)
    has_room = fill_lane(lane, running, lane == 0 && is_shared ? budget / 2 : std::max(budget - batch_operations_, 1.0),
                         batch);
  batch.seconds = batch_operations_ / operations_per_second_;
  return batch;
}

bool TowerScheduler::fill_lane(int lane, std::span<Sequence* const> running, double operations, TowerBatch& batch) {
  auto& [job, prefers_short] = lanes_[lane];
  while (operations > 0) {
    std::set<const Entry*> ready;
    const std::vector<Wanted> wanted = wanted_in(lane, running, ready);
    auto owner = std::ranges::find_if(
        wanted, [&, &job = job](const Wanted& one) { return job && key_of(*one.sequence, *one.placed) == job->key; });
    if (job && owner == wanted.end()) {
      cache_.remove(job->key);
      job.reset();
    }
    if (wanted.empty()) break;
    if (!job) {
      owner = std::ranges::min_element(wanted, {}, [is_by_length = prefers_short](const Wanted& one) {
        const Submission& request = *one.sequence->request;
        return std::pair(request.priority, is_by_length ? &request.images.back() - one.placed : 0);
      });
      EncoderCache::Key key = key_of(*owner->sequence, *owner->placed);
      const auto must_stay = [&](const Entry& entry) { return !entry.is_ready || ready.contains(&entry); };
      if (cache_.add(key, owner->placed->tile->tokens(), must_stay) == nullptr) return false;
      job = {std::move(key), owner->placed->tile};
      prefers_short = !prefers_short;
    }
    batch.owners.push_back(owner->sequence);
    batch_keys_.push_back(job->key);
    while (job && operations > 0) operations -= add_slice(lane, owner->sequence->adapter_id(), operations, batch);
  }
  return true;
}

double TowerScheduler::add_slice(int lane, AdapterId adapter, double operations, TowerBatch& batch) {
  Job& job = lanes_[lane].job.value();
  const ImageTile& tile = *job.tile;
  const TowerSpec& spec = tower_.spec();
  const double each = tower_.operations(job.stage, tile.tokens());
  const int unit = divide_up(kFewestSlicePatches, spec.vision.token_patches());
  const auto affordable =
      static_cast<int>(std::min<double>(std::ceil(operations / each / unit) * unit, spec.slice_tokens));
  TowerSlice slice{lane, tile.rows, tile.columns, job.stage, job.done, std::min(affordable, tile.tokens() - job.done)};
  if (job.stage == 0) {
    const std::ptrdiff_t bytes = std::ssize(tile.patches) / tile.tokens();
    slice.patches.assign(tile.patches.begin() + slice.first * bytes,
                         tile.patches.begin() + (slice.first + slice.count) * bytes);
  }
  Entry& entry = *cache_.find(job.key);
  add_runs(entry, slice.first, slice.count, 0, slice.outputs);

  job.done = (job.done + slice.count) % tile.tokens();
  if (job.done == 0 && ++job.stage == tower_.stages()) {
    entry.is_ready = true;
    encoded_tokens_ += tile.tokens();
    lanes_[lane].job.reset();
  }
  const double taken = each * slice.count;
  batch_operations_ += taken;
  batch.work.push_back({std::move(slice), adapter});
  return taken;
}

void TowerScheduler::observe(double seconds) {
  if (seconds > 0) operations_per_second_ = std::midpoint(operations_per_second_, batch_operations_ / seconds);
}

void TowerScheduler::forget_batch() {
  for (Lane& lane : lanes_) {
    if (lane.job) cache_.remove(lane.job->key);
    lane.job.reset();
  }
  for (const EncoderCache::Key& key : batch_keys_) cache_.remove(key);
}

int TowerScheduler::fit_rows(const Sequence& sequence, int rows, bool may_add) {
  int end = sequence.computed + rows;
  if (const PlacedTile* missing = first_missing(sequence)) end = std::clamp(missing->position, sequence.computed, end);
  const std::span<const PlacedTile> rest = tiles_ending_after(sequence, end);
  if (tower_.spec().vision.sees_ahead && end > sequence.computed && !rest.empty() && rest.front().position < end) {
    const PlacedTile& split = rest.front();
    end = split.position > sequence.computed ? split.position : may_add ? split.end() : sequence.computed;
  }
  return end - sequence.computed;
}

void TowerScheduler::describe_rows(const Sequence& sequence, ForwardPass& pass) {
  const VisionConfig& vision = tower_.spec().vision;
  const ForwardBatch::Sequence& own = pass.batch.sequences.back();
  const std::span rows = std::span(pass.batch.rows).subspan(own.first_row);
  if (!vision.rope_sections.empty()) shift_for_mrope(sequence.request->images, rows);
  for (const PlacedTile& placed : tiles_ending_after(sequence, sequence.computed)) {
    const int begin = std::max(placed.position, sequence.computed);
    const int count = std::min(placed.end(), sequence.computed + own.chain_rows) - begin;
    if (count <= 0) break;
    const int first = begin - sequence.computed;
    add_runs(*cache_.find(key_of(sequence, placed)), begin - placed.position, count, own.first_row + first,
             pass.images);
    for (int row = 0; vision.sees_ahead && row < count; ++row) rows[first + row].ahead = count - 1 - row;
  }
}

}  // namespace outrider
