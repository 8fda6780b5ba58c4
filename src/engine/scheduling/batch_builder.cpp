#include "engine/scheduling/batch_builder.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "base/rounding.h"

namespace outrider {
namespace {

// Without a budget from the user, a step that a stream is waiting for is kept to this long.
// It always has room for some prompt rows, since with fewer the weights would be read for too little.
constexpr double kStepSeconds = 0.25;
constexpr int kFewestPromptRows = 32;

int part_of(int rows, double part) { return static_cast<int>(std::ceil(rows * part)); }

// A lone prompt keeps the stages busy only with several chunks for each, but small chunks are computed less
// efficiently.
int pipelined_chunk(int tokens, const SchedulerOptions& options) {
  constexpr int kChunksPerStage = 4;
  constexpr int kFewestRows = 64;
  const int share = divide_up(tokens, options.stages);
  return std::max(
      {divide_up(share, kChunksPerStage), std::min(share, options.prompt_rows / kChunksPerStage), kFewestRows});
}

// With `rows` more of the sequence.
Work extended(Work work, const Sequence& sequence, int rows) {
  const int end = sequence.next_position() + rows;
  const int scores = std::max(
      0, std::min(end, sequence.request->prompt_size - 1) - std::max(sequence.next_position(), sequence.scored));
  work.add_sequence(rows, end, scores + (end == sequence.size() ? 1 : 0));
  return work;
}

}  // namespace

BatchBuilder::BatchBuilder(const SchedulerOptions& options, const CostModel& cost, const RequestGroups& groups,
                           const Heaviness& heaviness, SamplingGate& gate, TowerScheduler* tower)
    : options_(options), cost_(cost), groups_(groups), heaviness_(heaviness), gate_(gate), tower_(tower) {
  if (options.stages == 1) return;
  for (const auto& [key, group] : groups.active()) {
    for (const auto& sequence : group->running) {
      if (sequence->unsampled == 0) continue;
      has_streams_ |= sequence->is_decoding();
      if (!heaviness.is_heavy(*group)) light_ahead_.add_sequence(sequence->unsampled, sequence->next_position(), 1);
    }
  }
  has_light_ = light_ahead_.rows > 0;
}

void BatchBuilder::add_tower_work() {
  if (tower_ == nullptr) return;
  std::vector<Sequence*> prompting;
  bool has_streams = false;
  bool yields = has_light_;
  for (const auto& [key, group] : groups_.active()) {
    for (const auto& sequence : group->running) {
      has_streams |= sequence->is_decoding();
      if (sequence->is_decoding() || sequence->request->images.empty()) continue;
      prompting.push_back(sequence.get());
      yields &= heaviness_.yields(*group, *sequence) || group->priority > heaviness_.most_urgent();
    }
  }
  batch_.tower = tower_->schedule(prompting, has_streams,
                                  yields ? kHeavyShare * light_seconds() : std::numeric_limits<double>::infinity());
}

// Light prompts that never let up must not starve a heavy group.
int BatchBuilder::prompt_rows(const Sequence& sequence, double part) const {
  return rows_left(sequence, heaviness_.has_heavy() ? part / (1 + kHeavyShare) : part);
}

void BatchBuilder::add_prompt(RequestGroup& group, Sequence& sequence, double part) {
  add(group, sequence, std::max(1, prompt_rows(sequence, part)));
}

Batch BatchBuilder::finish() {
  std::vector<RequestGroup*> heavy = members_of(groups_.active());
  std::erase_if(heavy, [&](const RequestGroup* group) { return !heaviness_.is_heavy(*group); });
  // Those of one priority get equal parts. The narrow go first, so that the wide get what they leave.
  std::ranges::stable_sort(heavy, {},
                           [](const RequestGroup* group) { return std::pair(group->priority, group->sequences); });
  const double most_seconds =
      has_light_ ? (1 + kHeavyShare) * light_seconds() : std::numeric_limits<double>::infinity();
  const std::size_t first_yielding = batch_.scheduled.size();
  for (auto next = heavy.begin(); next != heavy.end(); ++next) {
    const auto peers =
        static_cast<int>(std::ranges::upper_bound(heavy, (*next)->priority, {}, &RequestGroup::priority) - next);
    const double seconds = cost_.seconds(batch_.work);
    add_yielding(**next, seconds + (most_seconds - seconds) / peers, part_of(free_rows(), 1.0 / peers));
  }
  for (std::size_t i = first_yielding; has_light_ && i < batch_.scheduled.size(); ++i)
    batch_.scheduled[i].may_draft = false;

  std::ranges::stable_sort(batch_.scheduled, {}, [](const ScheduledSequence& entry) {
    return entry.sequence->request->adapter ? entry.sequence->request->adapter->id : 0;
  });
  batch_.spare_rows = free_rows();
  return std::move(batch_);
}

bool BatchBuilder::add(RequestGroup& group, Sequence& sequence, int rows) {
  served_.insert(&sequence);
  if (sequence.sits_out) return false;
  if (!sequence.request->images.empty()) {
    const int given = std::exchange(rows, tower_->fit_rows(sequence, rows, !is_over_budget_));
    is_over_budget_ |= rows > given;
  }
  // Only the last row chooses a token.
  if (rows == sequence.pending() && !gate_.admits(group, sequence)) --rows;
  if (rows == 0) return false;
  (sequence.is_decoding() ? decoding_rows_ : prompt_rows_) += rows;
  has_light_ = has_light_ || !heaviness_.is_heavy(group);
  group.has_output |= rows == sequence.pending();
  batch_.work = extended(batch_.work, sequence, rows);
  batch_.scheduled.push_back({&sequence, rows, !gate_.is_spent(group)});
  has_streams_ |= sequence.is_decoding();
  return true;
}

// Up to so many rows, and until the whole step takes so many seconds. A group's first sequence always goes on.
void BatchBuilder::add_yielding(RequestGroup& group, double seconds, int rows) {
  const int kept_free = free_rows() - rows;
  const auto first = std::ranges::find_if(group.running, [](const auto& sequence) { return !sequence->is_parked; });
  if (first == group.running.end()) return;
  for (const bool decoding : {true, false}) {
    for (const auto& sequence : group.running) {
      if (sequence->is_parked || sequence->is_decoding() != decoding || has(*sequence) ||
          !heaviness_.yields(group, *sequence))
        continue;
      const int left = free_rows() - kept_free;
      const int least = std::clamp(left, 0, sequence == *first ? 1 : 0);
      const int most = std::clamp(left, 0, decoding ? 1 : std::max(least, rows_left(*sequence, 1)));
      int given = rows_within(*sequence, seconds, least, most);
      if (!decoding && !options_.chunk_prompts && given < sequence->pending())
        given = least > 0 ? rows_left(*sequence, 1) : 0;
      has_passed_over_ |= given == 0 && least > 0 && !options_.chunk_prompts;
      if (given == 0) break;
      add(group, *sequence, given);
    }
  }
}

// How many rows that `part` of a step can still give to a sequence that is not decoding.
int BatchBuilder::rows_left(const Sequence& sequence, double part) const {
  const int budget = options_.max_rows ? *options_.max_rows - decoding_rows_ : options_.prompt_rows;
  int rows = std::clamp(part_of(budget, part) - prompt_rows_, 0, sequence.pending());
  if (!options_.chunk_prompts) return prompt_rows_ == 0 || rows == sequence.pending() ? sequence.pending() : 0;
  if (options_.stages > 1)
    rows = std::min(rows, pipelined_chunk(std::max(sequence.charged, sequence.pending()), options_));
  if (options_.longest_chunk > 0) rows = std::min(rows, options_.longest_chunk);
  if (options_.max_rows || !has_streams_) return rows;
  return rows_within(sequence, part * (kStepSeconds - batch_.tower.seconds),
                     std::clamp(part_of(kFewestPromptRows, part) - prompt_rows_, 0, rows), rows);
}

int BatchBuilder::rows_within(const Sequence& sequence, double seconds, int least, int most) const {
  while (least < most) {
    const int middle = most - (most - least) / 2;
    if (cost_.seconds(extended(batch_.work, sequence, middle)) <= seconds) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

int BatchBuilder::free_rows() const {
  return std::max(0, options_.max_rows.value_or(std::numeric_limits<int>::max()) - decoding_rows_ - prompt_rows_);
}

}  // namespace outrider
