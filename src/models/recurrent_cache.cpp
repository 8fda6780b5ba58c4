#include "models/recurrent_cache.h"

#include <limits>
#include <utility>

#include "base/error.h"
#include "base/rounding.h"

namespace outrider {
namespace {

// A state is copied as rows of this width, which a GPU spreads over its multiprocessors.
constexpr int kStateRowFloats = 2048;

}  // namespace

RecurrentCache::RecurrentCache(Rank& rank, std::vector<RecurrentState> states)
    : rank_(&rank), declared_(std::move(states)), memory_(rank.device()) {
  passes_.push_back({Scratch(rank.device())});
  std::int64_t floats = kStateRowFloats;
  for (const RecurrentState& state : declared_) {
    const RecurrentShape& shape = state.whole;
    floats += std::int64_t{shape.heads} * shape.head_floats() + std::int64_t{shape.taps} * shape.channels +
              RecurrentShape::kTile;
  }
  if (floats > std::numeric_limits<int>::max())
    fail("the recurrent layers would keep over 8 GiB for each sequence; restore the model's config.json");
}

int RecurrentCache::floats_per_state(int rank) const {
  int floats = 0;
  for (const RecurrentState& state : declared_) floats += state.shape_on(rank, rank_->count()).state_floats();
  return round_up(floats, kStateRowFloats);
}

int RecurrentCache::floats_per_record() const {
  int floats = 0;
  for (const RecurrentState& state : declared_) floats += state.shape_on(*rank_).record_floats();
  return floats;
}

std::int64_t RecurrentCache::bytes_per_state() const {
  return rank_->room_for([&](int rank) { return floats_per_state(rank) * std::int64_t{sizeof(float)}; });
}

void RecurrentCache::plan_records(BufferPlan& plan, int drafts, int passes) {
  if (declared_.empty()) return;
  while (std::ssize(passes_) < passes) passes_.push_back({Scratch(rank_->device())});
  for (Pass& pass : passes_) plan.add_storage(pass.records, drafts, floats_per_record());
}

void RecurrentCache::plan_states(BufferPlan& plan, int states) {
  if (!declared_.empty()) plan.add_storage(memory_, states, floats_per_state(rank_->index()));
}

void RecurrentCache::allocate(int states, bool keeps_drafts) {
  if (!declared_.empty()) states_ = memory_.rows(states, floats_per_state(rank_->index()));
  keeps_drafts_ = keeps_drafts;
}

const RecurrentBatch* RecurrentCache::begin_pass(const PagedBatch& batch) {
  if (declared_.empty()) return nullptr;
  Pass& pass = passes_[current_];
  pass.batch.emplace(batch);
  Rows records;
  // A recorded pass must not show how many there are.
  if (keeps_drafts_) records = pass.records.rows(std::max(pass.batch->records(), 1), floats_per_record()).slice(0, 1);
  pass.layers.clear();
  for (int first = 0, first_recorded = 0; const RecurrentState& state : declared_) {
    const RecurrentShape shape = state.shape_on(*rank_);
    pass.layers.push_back({shape, states_.columns(first, shape.state_floats()),
                           keeps_drafts_ ? records.columns(first_recorded, shape.record_floats()) : Rows{}});
    first += shape.state_floats();
    first_recorded += shape.record_floats();
  }
  return &*pass.batch;
}

void RecurrentCache::keep_drafts(std::span<const Verified> trees, const int* futures) {
  const Pass& pass = passes_[current_];
  if (!pass.batch || !keeps_drafts_) return;
  std::vector<KeepDraftsOp::Path> paths;
  for (const auto& [tree, sequence, position] : trees)
    paths.emplace_back(tree, pass.batch->runs()[sequence]).run.position = {position};
  rank_->run(KeepDraftsOp{pass.layers, paths, pass.batch->saves(), futures});
}

Rows RecurrentCache::state(int index) const {
  return {states_.at(index), states_.width / kStateRowFloats, kStateRowFloats, kStateRowFloats};
}

void RecurrentCache::copy(int from, int to) {
  if (!declared_.empty()) rank_->run(CopyOp{state(from), state(to)});
}

}  // namespace outrider
