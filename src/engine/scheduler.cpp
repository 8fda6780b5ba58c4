#include "engine/scheduler.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

#include "engine/mask_allowance.h"

namespace outrider {
namespace {

// Without a budget from the user, a step that a stream is waiting for is kept to this long.
// It always has room for some prompt rows, since with fewer the weights would be read for too little.
constexpr double kStepSeconds = 0.25;
constexpr int kFewestPromptRows = 32;

void add_share(Batch& batch, Sequence& sequence, int rows, MaskAllowance& masks) {
  // Only the last row chooses a token.
  if (rows == sequence.pending() && !masks.prepare(sequence)) --rows;
  if (rows == 0) return;
  const int end = sequence.computed + rows;
  const int logits =
      std::max(0, std::min(end, sequence.request->prompt_size - 1) - std::max(sequence.computed, sequence.scored));
  batch.work.add_sequence(rows, end, logits + (end == sequence.size() ? 1 : 0));
  batch.shares.push_back({&sequence, rows});
}

}  // namespace

int SchedulerOptions::most_prompt_rows() const {
  if (!chunk_prompts) return std::numeric_limits<int>::max();
  const int rows = max_rows.value_or(prompt_rows);
  return longest_chunk > 0 ? std::min(rows, longest_chunk) : rows;
}

SchedulerOptions scheduler_options(const EngineOptions& options, bool is_host) {
  return {.max_sequences = options.max_num_seqs,
          .max_rows = options.max_num_batched_tokens,
          .chunk_prompts = options.enable_chunked_prefill,
          .longest_chunk = options.long_prefill_token_threshold,
          .cache_prefixes = options.enable_prefix_caching,
          .prompt_rows = default_prompt_rows(is_host)};
}

bool Scheduler::MoreUrgent::operator()(const std::unique_ptr<Sequence>& a, const std::unique_ptr<Sequence>& b) const {
  return std::tie(a->request->priority, a->request->id, a->index) <
         std::tie(b->request->priority, b->request->id, b->index);
}

Scheduler::Scheduler(const SchedulerOptions& options, BlockPool& pool, const CostModel& cost)
    : options_(options), pool_(pool), cost_(cost) {
  options_.max_sequences = std::min(options.max_sequences, options.max_rows.value_or(options.max_sequences));
}

void Scheduler::add(std::unique_ptr<Sequence> sequence) { waiting_.insert(std::move(sequence)); }

bool Scheduler::claim_adapters(Residency& adapters) {
  bool failed = false;
  // Once one has found no room, none behind it may prolong the use of an adapter. So no adapter is starved.
  bool blocked = false;
  for (const auto& sequence : waiting_) {
    if (sequence->has_weights()) continue;
    if (!sequence->lease && !blocked) sequence->lease = adapters.acquire(sequence->request->adapter->weights);
    blocked |= !sequence->lease;
    if (!sequence->lease) continue;
    const Residency::Status status = adapters.status(sequence->lease);
    sequence->weights = std::static_pointer_cast<const AdapterWeights>(status.contents);
    if (status.error.empty()) continue;
    sequence->reply.end(FinishReason::kError, status.error, "model");
    failed = true;
  }
  return failed;
}

std::vector<std::string> Scheduler::adapter_names(bool of_running) const {
  std::set<std::string_view> names;
  for (const auto& sequence : of_running ? running_ : waiting_) {
    if (sequence->request->adapter) names.insert(sequence->request->adapter->origin.name);
  }
  return {names.begin(), names.end()};
}

Scheduler::Queue::iterator Scheduler::first_ready() {
  return std::ranges::find_if(waiting_, [](const auto& sequence) { return sequence->has_weights(); });
}

Batch Scheduler::schedule() {
  make_room_for_running();
  make_room_for_urgent();
  Batch batch;
  MaskAllowance masks(kStepSeconds);
  std::vector<Sequence*> prompting;
  for (const auto& sequence : running_) {
    if (sequence->is_decoding()) {
      add_share(batch, *sequence, 1, masks);
    } else {
      prompting.push_back(sequence.get());
    }
  }
  const auto decoding = static_cast<int>(batch.shares.size());
  auto next = prompting.begin();
  for (bool admitting = true;;) {
    const auto waiting = admitting ? first_ready() : waiting_.end();
    admitting = waiting != waiting_.end();
    if (!admitting && next == prompting.end()) break;
    const bool admits =
        admitting && (next == prompting.end() || (*waiting)->request->priority < (*next)->request->priority);
    Sequence& sequence = admits ? **waiting : **next++;
    if (prompt_rows(batch, sequence, decoding) == 0) break;
    if (admits && !admit(waiting)) {
      admitting = false;
      continue;
    }
    add_share(batch, sequence, std::max(1, prompt_rows(batch, sequence, decoding)), masks);
  }
  std::ranges::stable_sort(batch.shares, {}, [](const Batch::Share& share) {
    return share.sequence->request->adapter ? share.sequence->request->adapter->id : 0;
  });
  batch.spare_rows =
      std::max(0, options_.max_rows.value_or(std::numeric_limits<int>::max()) - static_cast<int>(batch.work.rows));
  return batch;
}

// How many rows the batch can still give to a sequence that is not decoding.
int Scheduler::prompt_rows(const Batch& batch, const Sequence& sequence, int decoding) const {
  const auto used = static_cast<int>(batch.work.rows);
  int rows = std::clamp(options_.max_rows.value_or(decoding + options_.prompt_rows) - used, 0, sequence.pending());
  if (!options_.chunk_prompts) return used == decoding || rows == sequence.pending() ? sequence.pending() : 0;
  if (options_.longest_chunk > 0) rows = std::min(rows, options_.longest_chunk);
  if (options_.max_rows || decoding == 0) return rows;

  const auto is_quick = [&](int count) {
    Work work = batch.work;
    work.add_sequence(count, sequence.computed + count, 0);
    return cost_.seconds(work) <= kStepSeconds;
  };
  int quick = std::clamp(decoding + kFewestPromptRows - used, 0, rows);
  while (quick < rows) {
    const int middle = (quick + rows + 1) / 2;
    if (is_quick(middle)) {
      quick = middle;
    } else {
      rows = middle - 1;
    }
  }
  return quick;
}

// The most urgent sequence always fits, since the cache holds one of the longest length.
void Scheduler::make_room_for_running() {
  for (auto next = running_.begin(); next != running_.end();) {
    if (pool_.grow((*next)->table, (*next)->size())) {
      ++next;
      continue;
    }
    if (next == std::prev(running_.end())) next = running_.end();
    preempt_least_urgent();
  }
}

void Scheduler::make_room_for_urgent() {
  while (first_ready() != waiting_.end() && !running_.empty()) {
    Sequence& first = **first_ready();
    if (first.request->priority >= (*running_.rbegin())->request->priority) return;
    const bool fits = take_blocks(first);
    pool_.shrink(first.table, 0);
    first.computed = 0;
    if (fits) return;
    preempt_least_urgent();
  }
}

void Scheduler::preempt_least_urgent() {
  auto node = running_.extract(std::prev(running_.end()));
  Sequence& sequence = *node.value();
  sequence.reply.count_preemption();
  sequence.drafting.reset();
  sequence.computed = 0;
  pool_.shrink(sequence.table, 0);
  waiting_.insert(std::move(node));
  ++counters_.preemptions;
}

// Takes as many blocks as a waiting sequence's tokens will need, so that no prompt is preempted by its own growth.
bool Scheduler::take_blocks(Sequence& sequence) {
  if (running() >= options_.max_sequences) return false;
  if (options_.cache_prefixes) {
    // The last token is computed for its logits, and so is any whose score or states are still wanted.
    const bool all_scored = sequence.scored == sequence.request->prompt_size - 1;
    const int reusable = std::min(all_scored ? sequence.size() - 1 : sequence.scored, sequence.reported);
    sequence.computed =
        pool_.reuse_prefix(sequence.table, sequence.request->scope, std::span(sequence.tokens).first(reusable));
  }
  // Leaving others a little to grow into spares a preemption in the very next step.
  const int headroom = (running() + pool_.block_size() - 1) / pool_.block_size() * pool_.paging().groups();
  return pool_.grow(sequence.table, sequence.size(), headroom);
}

// Whether a running sequence is about to compute the next block of this one, as the first of `n` samples is. One
// that lacks only its last token is not waited for, since its grammar may hold it back.
bool Scheduler::prefix_is_coming(const Sequence& sequence) const {
  const int end = sequence.computed + pool_.block_size();
  if (!options_.cache_prefixes || end >= sequence.size() || end > std::min(sequence.scored, sequence.reported))
    return false;
  return std::ranges::any_of(running_, [&](const auto& other) {
    return other->pending() > 1 && other->computed < end && other->size() >= end &&
           other->request->scope == sequence.request->scope &&
           std::equal(sequence.tokens.begin(), sequence.tokens.begin() + end, other->tokens.begin());
  });
}

bool Scheduler::admit(Queue::iterator waiting) {
  Sequence& sequence = **waiting;
  if (!take_blocks(sequence) || prefix_is_coming(sequence)) {
    pool_.shrink(sequence.table, 0);
    sequence.computed = 0;
    return false;
  }
  if (!sequence.reply.has_started()) {
    sequence.reply.start(sequence.computed);
    counters_.prefix_queries += options_.cache_prefixes ? sequence.size() : 0;
    counters_.prefix_hits += sequence.computed;
  }
  const DraftModel* own_draft = sequence.weights ? sequence.weights->draft.model.get() : nullptr;
  const bool recomputes = own_draft != nullptr ? own_draft->needs.every_position : options_.recompute_last_cached;
  if (recomputes && sequence.computed > 0) --sequence.computed;
  running_.insert(waiting_.extract(waiting));
  return true;
}

void Scheduler::settle(Sequence& sequence) {
  if (options_.cache_prefixes) {
    pool_.publish(sequence.table, sequence.request->scope, std::span(sequence.tokens).first(sequence.computed));
  }
  pool_.shrink(sequence.table, sequence.size());
  pool_.slide(sequence.table, sequence.computed);
}

std::vector<std::unique_ptr<Sequence>> Scheduler::remove(const std::function<bool(const Sequence&)>& matches,
                                                         bool waiting_too) {
  std::vector<std::unique_ptr<Sequence>> removed;
  const auto sweep = [&](Queue& queue) {
    for (auto next = queue.begin(); next != queue.end();) {
      const auto current = next++;
      if (!matches(**current)) continue;
      pool_.shrink((*current)->table, 0);
      removed.push_back(std::move(queue.extract(current).value()));
    }
  };
  sweep(running_);
  if (waiting_too) sweep(waiting_);
  return removed;
}

}  // namespace outrider
