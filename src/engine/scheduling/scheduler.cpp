#include "engine/scheduling/scheduler.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "base/rounding.h"
#include "engine/scheduling/batch_builder.h"
#include "engine/scheduling/offloader.h"

namespace outrider {
namespace {

// Prompts that take no more full steps than this are computed in order of arrival, at full speed.
constexpr int kStepsOfShortPrompts = 3;
// Those that take no more than this part of one step pass them, with up to that part of each.
constexpr double kBriefPrompt = 0.25;
constexpr double kBriefShare = 0.5;
constexpr std::size_t kMostPassed = 32;

// The last token is computed for its logits, and so is any whose score or states are still wanted.
int reusable_tokens(const Sequence& sequence) {
  const bool all_scored = sequence.scored == sequence.request->prompt_size - 1;
  return std::min(all_scored ? sequence.size() - 1 : sequence.scored, sequence.reported);
}

}  // namespace

Scheduler::Scheduler(const SchedulerOptions& options, BlockPool& pool, const CostModel& cost, TowerScheduler* tower,
                     Offloader* offloader)
    : options_(options),
      pool_(pool),
      cost_(cost),
      tower_(tower),
      offloader_(offloader),
      groups_(kStepsOfShortPrompts * options.prompt_rows) {
  options_.max_sequences = std::min(options.max_sequences, options.max_rows.value_or(options.max_sequences));
  if (!pool.is_recurrent()) return;
  // Each needs a state, and the prefix cache is of no use without some for snapshots.
  const int states = pool.states().total();
  options_.max_sequences = std::min(options_.max_sequences, states - (options.cache_prefixes ? states / 4 : 0));
}

// The next turn of a long conversation is a short prompt, as the cache holds the rest.
void Scheduler::add(std::unique_ptr<Sequence> sequence) {
  if (sequence->index == 0) take_cached_blocks(*sequence);
  const int cached = sequence->computed;
  give_back_blocks(*sequence);
  groups_.add(std::move(sequence), cached);
}

// A group claims for as many sequences as can run at once, and for its next ones only after those who came meanwhile.
bool Scheduler::claim_adapters(Residency& adapters, int replica) {
  std::vector<RequestGroup*> asking = groups_.all();
  std::erase_if(asking, [](const RequestGroup* group) { return group->waiting.empty() || group->is_ready(); });
  std::ranges::stable_sort(asking, {},
                           [](const RequestGroup* group) { return std::pair(group->priority, group->adapter_turn); });
  bool failed = false;
  // Once one has found no room, none behind it may prolong the use of an adapter. So no adapter is starved.
  bool blocked = false;
  for (const RequestGroup* group : asking) {
    for (const auto& sequence : group->waiting | std::views::take(options_.max_sequences)) {
      if (sequence->has_weights()) continue;
      if (!sequence->lease && !blocked)
        sequence->lease = adapters.acquire(sequence->request->adapter->weights[replica]);
      blocked |= !sequence->lease;
      if (!sequence->lease) continue;
      const Residency::Status status = adapters.status(sequence->lease);
      sequence->weights = std::static_pointer_cast<const AdapterWeights>(status.contents);
      if (status.error.empty()) continue;
      sequence->reply.end(FinishReason::kError, status.error, "model");
      failed = true;
    }
  }
  return failed;
}

std::vector<std::string> Scheduler::adapter_names(bool of_running) const {
  std::set<std::string_view> names;
  for (const RequestGroups::List* list : {&groups_.active(), &groups_.short_line(), &groups_.long_line()}) {
    for (const auto& [key, group] : *list) {
      const RequestGroup::Queue& queue = of_running ? group->running : group->waiting;
      for (const auto& sequence : queue | std::views::take(options_.max_sequences)) {
        if (sequence->request->adapter) names.insert(sequence->request->adapter->origin.name);
      }
    }
    if (of_running) break;
  }
  return {names.begin(), names.end()};
}

Batch Scheduler::schedule(SamplingGate& gate) {
  make_room_for_running();
  make_room_for_waiting();
  make_room_for_drafts_in_flight();
  const Heaviness heaviness(groups_);
  gate.begin_step(groups_.active(), cost_.seconds(last_step_));
  BatchBuilder builder(options_, cost_, groups_, heaviness, gate, tower_);
  add_decoding(builder, heaviness);
  builder.add_tower_work();
  if (steps_without_heavy_ * kHeavyShare < 1) {
    add_brief_prompts(builder, heaviness);
    add_prompts(builder, heaviness);
  }
  Batch batch = builder.finish();
  steps_without_heavy_ = builder.has_passed_over() ? steps_without_heavy_ + 1 : 0;
  last_step_ = batch.work;
  return batch;
}

// Each of a pipeline's steps takes its share of them, and the others wait for the next.
void Scheduler::add_decoding(BatchBuilder& batch, const Heaviness& heaviness) {
  std::vector<std::pair<RequestGroup*, Sequence*>> decoding;
  for (const auto& [key, group] : groups_.active()) {
    for (const auto& sequence : group->running) {
      if (sequence->is_decoding() && !heaviness.yields(*group, *sequence)) decoding.emplace_back(group, sequence.get());
    }
  }
  int left = divide_up(static_cast<int>(decoding.size()), options_.stages);
  for (const auto& [group, sequence] : decoding) {
    if (left > 0 && !batch.has(*sequence) && batch.add_decoding(*group, *sequence)) --left;
  }
}

// They pass only while another prompt is under way, so they cannot keep the slots from those before them for good.
void Scheduler::add_brief_prompts(BatchBuilder& batch, const Heaviness& heaviness) {
  std::vector<RequestGroup*> groups = members_of(groups_.active());
  std::erase_if(groups, [](const RequestGroup* group) { return (*group->running.begin())->is_decoding(); });
  for (const auto& [key, group] : groups_.short_line() | std::views::take(options_.max_sequences - running()))
    if (group->is_ready()) groups.push_back(group);
  std::erase_if(groups, [&](const RequestGroup* group) {
    return group->priority > heaviness.most_urgent() || heaviness.is_heavy(*group);
  });
  const auto is_brief = [&](const RequestGroup* group) {
    return static_cast<double>(group->prompt_tokens) <= kBriefPrompt * options_.prompt_rows;
  };
  if (std::ranges::all_of(groups, [&](const RequestGroup* group) { return is_brief(group) || group->running.empty(); }))
    return;
  for (RequestGroup* group : groups | std::views::filter(is_brief)) {
    Sequence& sequence = group->running.empty() ? group->next() : **group->running.begin();
    if (batch.has(sequence)) continue;
    if (batch.prompt_rows(sequence, kBriefShare) == 0) return;
    if (!group->running.empty() || admit(*group) == Fit::kFits) batch.add_prompt(*group, sequence, kBriefShare);
  }
}

// Running prompts come before waiting ones, unless those have a more urgent priority.
void Scheduler::add_prompts(BatchBuilder& batch, const Heaviness& heaviness) {
  std::vector<std::pair<RequestGroup*, Sequence*>> prompting;
  for (const auto& [key, group] : groups_.active()) {
    for (const auto& sequence : group->running) {
      if (sequence->is_decoding() || batch.has(*sequence)) continue;
      if (!heaviness.yields(*group, *sequence)) prompting.emplace_back(group, &*sequence);
    }
  }
  auto next = prompting.begin();
  std::vector<const RequestGroup*> passed;
  bool only_light = false;
  for (bool has_room = true;;) {
    has_room = has_room && running() < options_.max_sequences;
    RequestGroup* waiting = has_room ? next_to_admit(heaviness, passed, only_light) : nullptr;
    if (waiting == nullptr && next == prompting.end()) return;
    const bool admits = waiting != nullptr && (next == prompting.end() || waiting->priority < next->first->priority);
    const auto [group, sequence] = admits ? std::pair(waiting, &waiting->next()) : *next++;
    if (batch.prompt_rows(*sequence) == 0) return;
    const Fit fit = admits ? admit(*group) : Fit::kFits;
    if (fit == Fit::kNoRoom) {
      has_room = heaviness.is_heavy(*group) && waits_for_earlier(*group);
      only_light = true;
    }
    if (fit == Fit::kPrefixIsComing) passed.push_back(group);
    if (fit == Fit::kFits && !heaviness.yields(*group, *sequence)) batch.add_prompt(*group, *sequence);
  }
}

// Of the group's next waiting sequence, or else of its last running one.
Scheduler::Urgency Scheduler::urgency(const RequestGroup& group, bool of_next) const {
  const std::int64_t tokens = std::int64_t{pool_.total_blocks()} * pool_.block_size() / pool_.paging().groups();
  return {group.priority, eighths_held(group, {options_.max_sequences, std::max<std::int64_t>(tokens, 1)}, of_next),
          group.turn, group.id};
}

RequestGroup& Scheduler::least_urgent() const {
  return *std::ranges::max(members_of(groups_.active()), {},
                           [&](const RequestGroup* group) { return urgency(*group, false); });
}

// A heavy group gets few rows, so it takes blocks only shortly before it can fill them. Long prompts keep their order.
bool Scheduler::may_admit(const RequestGroup& group, const Heaviness& heaviness) const {
  if (!group.is_ready()) return false;
  if (!heaviness.is_heavy(group)) return true;
  if (!group.running.empty()) return group.pending_prompt_rows() < options_.prompt_rows;
  return !groups_.is_long(group) || std::ranges::none_of(groups_.active(), [&](const auto& entry) {
    const RequestGroup& other = *entry.second;
    return other.priority <= group.priority && groups_.is_long(other) && !other.has_output;
  });
}

RequestGroup* Scheduler::next_to_admit(const Heaviness& heaviness, const std::vector<const RequestGroup*>& passed,
                                       bool only_light) const {
  RequestGroup* best = nullptr;
  const auto consider = [&](RequestGroup* group) {
    if (!may_admit(*group, heaviness) || std::ranges::count(passed, group) > 0) return;
    if (only_light && heaviness.is_heavy(*group)) return;
    if (best == nullptr || urgency(*group, true) < urgency(*best, true)) best = group;
  };
  // Restoring can take seconds, so a few that wait for it do not hold up their line.
  const auto is_next = [&](const auto& entry) {
    const RequestGroup* group = entry.second;
    return group->is_ready() && !(group->next().offloading.is_waiting && passed.size() <= kMostPassed &&
                                  std::ranges::count(passed, group) > 0);
  };
  for (const RequestGroups::List* line : {&groups_.short_line(), &groups_.long_line()}) {
    if (const auto next = std::ranges::find_if(*line, is_next); next != line->end()) consider(next->second);
  }
  for (const auto& [key, group] : groups_.active()) consider(group);
  return best;
}

// While it does, light groups may take the blocks that are too few for it. After that they would starve it.
bool Scheduler::waits_for_earlier(const RequestGroup& group) const {
  return running() > 0 && groups_.active().begin()->first < std::tuple(group.priority, group.turn, group.id);
}

// The most urgent sequence always fits, since the cache holds one of the longest length.
void Scheduler::make_room_for_running() {
  for (RequestGroup* group : members_of(groups_.active())) {
    for (auto next = group->running.begin(); next != group->running.end();) {
      if ((*next)->ends_in_flight() || pool_.grow((*next)->table, (*next)->size())) {
        ++next;
        continue;
      }
      if (offloader_ != nullptr && offloader_->drop_saves()) continue;
      RequestGroup& victim = least_urgent();
      if (&victim == group && next == std::prev(group->running.end())) next = group->running.end();
      preempt(victim);
    }
  }
}

// For those that this step could admit, preempts what has a less urgent priority, or belongs to a group that holds far
// more than theirs.
void Scheduler::make_room_for_waiting() {
  if (running() == 0 || waiting() == 0) return;
  std::vector<RequestGroup*> asking = members_of(groups_.active());
  if (RequestGroup* first = first_ready(groups_.long_line())) asking.push_back(first);
  int rows = 0;
  for (const auto& [key, group] : groups_.short_line()) {
    if (rows >= options_.max_rows.value_or(options_.prompt_rows)) break;
    if (!group->is_ready()) continue;
    asking.push_back(group);
    rows += group->next().size();
  }
  const Heaviness heaviness(groups_);
  std::erase_if(asking, [&](const RequestGroup* group) { return !may_admit(*group, heaviness); });
  std::ranges::sort(asking, {}, [&](const RequestGroup* group) { return urgency(*group, true); });

  const auto may_preempt = [&](const RequestGroup& group) {
    if (running() == 0) return false;
    const auto [priority, held, turn, id] = urgency(group, true);
    const auto [other_priority, other_held, other_turn, other_id] = urgency(least_urgent(), false);
    return std::pair(priority, 2 * held) < std::pair(other_priority, other_held);
  };
  std::vector<Sequence*> promised;
  for (RequestGroup* group : asking) {
    Fit fit = Fit::kNoRoom;
    while (fit == Fit::kNoRoom && may_preempt(*group)) {
      fit = take_blocks(*group, static_cast<int>(promised.size()));
      if (fit == Fit::kNoRoom && (offloader_ == nullptr || !offloader_->drop_saves())) preempt(least_urgent());
    }
    if (fit == Fit::kNoRoom) break;
    if (fit == Fit::kFits) promised.push_back(&group->next());
  }
  for (Sequence* sequence : promised) give_back_blocks(*sequence);
}

// Such a sequence's next row may lie anywhere up to the end of its drafts. That is not worth a preemption either.
void Scheduler::make_room_for_drafts_in_flight() {
  for (const auto& [key, group] : groups_.active()) {
    for (const auto& sequence : group->running) {
      sequence->sits_out =
          sequence->ends_in_flight() || sequence->awaits_beams() ||
          (sequence->unsampled > 0 && !sequence->request->images.empty()) ||
          (sequence->most_size() > sequence->size() && !pool_.grow_fully(sequence->table, sequence->most_size()));
    }
  }
}

void Scheduler::stop_running(Sequence& sequence) {
  if (sequence.slot != Sequence::kNoSlot) free_slots_.insert(std::exchange(sequence.slot, Sequence::kNoSlot));
  if (offloader_ != nullptr) offloader_->forget(sequence);
  sequence.sent_history = sequence.unsampled = 0;
  sequence.in_flight.reset();
  sequence.sits_out = sequence.is_parked = false;
  sequence.drafting.reset();
  give_back_blocks(sequence);
}

void Scheduler::preempt(RequestGroup& group) {
  Sequence& sequence = groups_.stop_last(group);
  sequence.reply.count_preemption();
  ++sequence.preemptions;
  stop_running(sequence);
  ++counters_.preemptions;
}

void Scheduler::take_cached_blocks(Sequence& sequence) {
  if (!options_.cache_prefixes) return;
  sequence.computed =
      pool_.reuse_prefix(sequence.table, sequence.request->scope,
                         std::span(sequence.tokens).first(reusable_tokens(sequence)), sequence.request->images);
}

// Takes as many blocks as the group's next sequence will need, so that no prompt is preempted by its own growth. It
// takes none unless the sequence can run now, beside `promised` others that are to be admitted.
Scheduler::Fit Scheduler::take_blocks(const RequestGroup& group, int promised) {
  Sequence& sequence = group.next();
  take_cached_blocks(sequence);
  const int others = running() + promised;
  // Leaving others a little to grow into spares a preemption in the very next step.
  const int headroom = (others + pool_.block_size() - 1) / pool_.block_size() * pool_.paging().groups();
  bool waits =
      prefix_is_coming(group) || (offloader_ != nullptr && offloader_->brings(sequence, reusable_tokens(sequence)));
  const bool has_state = !pool_.is_recurrent() || pool_.states().free() > promised;
  if (!waits && has_state && others < options_.max_sequences && pool_.grow(sequence.table, sequence.size(), headroom)) {
    // Only now, so that restoring takes no room that the sequence could not have.
    waits = offloader_ != nullptr && offloader_->restore(sequence, reusable_tokens(sequence));
    if (!waits) return Fit::kFits;
  }
  give_back_blocks(sequence);
  return waits ? Fit::kPrefixIsComing : Fit::kNoRoom;
}

void Scheduler::give_back_blocks(Sequence& sequence) {
  pool_.shrink(sequence.table, 0);
  sequence.computed = 0;
}

// Whether a running sequence is about to compute the next block of this one, as the first of `n` samples is. Not waited
// for are one that lacks only its last token, since its grammar may hold it back, one that is less urgent, one that is
// behind others in another group, and by a short group a long one, which gets few rows.
bool Scheduler::prefix_is_coming(const RequestGroup& group) const {
  const Sequence& sequence = group.next();
  const int end = sequence.table.matched() + pool_.block_size();
  if (!options_.cache_prefixes || end >= sequence.size() || end > std::min(sequence.scored, sequence.reported))
    return false;
  const auto computes_it = [&](const std::unique_ptr<Sequence>& other) {
    return other->size() - other->computed > 1 && other->computed < end && other->size() >= end &&
           other->request->scope == sequence.request->scope &&
           std::equal(sequence.tokens.begin(), sequence.tokens.begin() + end, other->tokens.begin()) &&
           std::ranges::equal(
               tiles_beginning(sequence.request->images, 0, end), tiles_beginning(other->request->images, 0, end),
               [](const auto& a, const auto& b) { return a.tile->digest == b.tile->digest; });
  };
  return std::ranges::any_of(groups_.active(), [&](const auto& entry) {
    const RequestGroup& other = *entry.second;
    if (other.priority > group.priority || (groups_.is_long(other) && !groups_.is_long(group))) return false;
    return &other == &group ? std::ranges::any_of(other.running, computes_it) : computes_it(*other.running.begin());
  });
}

Scheduler::Fit Scheduler::admit(RequestGroup& group) {
  Sequence& sequence = group.next();
  if (const Fit fit = take_blocks(group, 0); fit != Fit::kFits) return fit;
  groups_.run_next(group);
  sequence.slot = free_slots_.empty() ? used_slots_++ : free_slots_.extract(free_slots_.begin()).value();
  if (!sequence.reply.has_started()) {
    sequence.reply.start(sequence.computed);
    count_admission(sequence);
  }
  const DraftModel* own_draft = sequence.weights ? sequence.weights->draft.model.get() : nullptr;
  const bool recomputes = own_draft != nullptr ? own_draft->needs.every_position : options_.recompute_last_cached;
  if ((recomputes || pool_.is_recurrent()) && sequence.computed > 0) --sequence.computed;
  if (pool_.is_recurrent()) pool_.take_state(sequence.table);
  return Fit::kFits;
}

void Scheduler::count_admission(const Sequence& sequence) {
  counters_.prefix_queries += options_.cache_prefixes ? sequence.size() : 0;
  counters_.prefix_hits += sequence.computed;
  if (offloader_ == nullptr) return;
  const Sequence::Offloading& own = sequence.offloading;
  const int restored = std::clamp(sequence.computed - own.sought_from, 0, own.restored);
  counters_.offload_queries += sequence.size() - sequence.computed + restored;
  (own.reads_disk ? counters_.disk_hits : counters_.host_hits) += restored;
}

void Scheduler::reserve_snapshots(const Batch& batch) {
  if (!pool_.is_recurrent() || !options_.cache_prefixes) return;
  for (const ScheduledSequence& entry : batch.scheduled) {
    Sequence& sequence = *entry.sequence;
    const int begin = sequence.next_position() + sequence.most_size() - sequence.size();
    const int drafts = sequence.drafting ? static_cast<int>(sequence.drafting->draft.chain.size()) : 0;
    pool_.reserve_snapshots(sequence.table, begin, begin + entry.rows + drafts, sequence.request->prompt_size);
  }
}

void Scheduler::settle(Sequence& sequence) {
  if (options_.cache_prefixes) {
    const std::vector<BlockTable::Snapshot> snapshots =
        pool_.publish(sequence.table, sequence.request->scope, std::span(sequence.tokens).first(sequence.computed),
                      sequence.request->images);
    if (offloader_ != nullptr) offloader_->save(sequence, snapshots);
  }
  pool_.shrink(sequence.table, sequence.most_size());
  pool_.slide(sequence.table, sequence.computed);
}

std::vector<std::unique_ptr<Sequence>> Scheduler::remove(const std::function<bool(const Sequence&)>& matches,
                                                         bool waiting_too) {
  std::vector<std::unique_ptr<Sequence>> removed = groups_.remove(matches, waiting_too);
  for (const auto& sequence : removed) stop_running(*sequence);
  return removed;
}

}  // namespace outrider
