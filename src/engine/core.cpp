#include "engine/core.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/log.h"
#include "engine/loading/cache_identity.h"
#include "engine/steps/commit.h"

namespace outrider {
namespace {

constexpr double kHostMemory = 0.9;
// The cost model begins with a guess, which a slow machine is far from.
constexpr std::uint64_t kStepsToLearn = 8;
constexpr double kFirstDoubt = 10;

bool has_ended(const Sequence& sequence) { return sequence.reply.has_ended(); }

SchedulerOptions scheduler_options_for(const LoadedModel& loaded, const Replica& replica,
                                       const EngineOptions& options) {
  SchedulerOptions scheduling = scheduler_options(options, loaded.info.uses_host_memory);
  scheduling.recompute_last_cached = replica.speculator && replica.speculator->needs().every_position;
  scheduling.stages = loaded.info.stages;
  return scheduling;
}

// Returns whether `work` succeeded. If not, the sequences of the entries have ended.
template <typename Entries, typename Work>
bool attempt(const Entries& entries, const Work& work) {
  try {
    work();
    return true;
  } catch (const StepAbandoned&) {
    for (const auto& entry : entries) entry.sequence->reply.end(FinishReason::kAbort);
  } catch (const DeviceLost&) {
    throw;
  } catch (const std::exception& error) {
    log::error("a step of {} sequences failed: {}", entries.size(), error.what());
    for (const auto& entry : entries) entry.sequence->reply.end(FinishReason::kError, error.what());
  }
  return false;
}

}  // namespace

EngineCore::EngineCore(const LoadedModel& loaded, Replica& replica, const EngineOptions& options, Hooks hooks,
                       EngineStats earlier)
    : executor_(*replica.executor),
      replica_(replica.index),
      speculator_(replica.speculator.get()),
      adapters_(replica.adapters.get()),
      hooks_(std::move(hooks)),
      overlaps_(loaded.overlaps_steps),
      most_rows_(loaded.info.uses_host_memory ? std::numeric_limits<int>::max() : loaded.limits.rows),
      most_drafts_(loaded.paging.states > 0 ? loaded.limits.most_recorded_drafts() : loaded.limits.most_step_drafts()),
      pool_(loaded.pool_blocks(), loaded.paging),
      cost_(executor_.worker().model().pass_size()),
      tower_(loaded.images ? std::make_unique<TowerScheduler>(*executor_.worker().model().tower()) : nullptr),
      offloader_(loaded.offload_store && !replica.is_asleep
                     ? std::make_unique<Offloader>(*loaded.offload_store, executor_, pool_, cost_,
                                                   cache_identity(loaded, replica), hooks_.on_copied)
                     : nullptr),
      scheduler_(scheduler_options_for(loaded, replica, options), pool_, cost_, tower_.get(), offloader_.get()),
      launcher_(executor_, pool_, !overlaps_, [this] { return goes_on(); }),
      totals_(std::move(earlier)) {
  std::vector<std::int64_t>& accepted = totals_.accepted_tokens_by_position;
  if (speculator_ != nullptr) accepted.resize(std::max<std::size_t>(accepted.size(), speculator_->longest_chain()));
}

EngineCore::Outcome EngineCore::step() {
  if (adapters_ != nullptr && scheduler_.claim_adapters(*adapters_, replica_))
    return {.ended = end(has_ended, FinishReason::kError)};
  const Stopwatch stopwatch;
  const DeviceUsage before = executor_.worker().device().usage();
  const int admitted = scheduler_.running();
  if (offloader_) offloader_->finish_jobs();
  std::optional<Step> next = in_flight_ && needs_tokens() ? std::nullopt : launch();
  // A sequence that begins within an image gets the tower only in the step after its admission.
  const bool is_blocked =
      !has_steps() && batch_.scheduled.empty() && batch_.tower.owners.empty() && scheduler_.running() <= admitted;
  if (next) launched_.push_back(std::move(*next));
  std::optional<Step> done = collect();
  // Only now is every token known on which the next step's sampling depends.
  if (!launched_.empty() &&
      (!next || last_serial_ - launched_.front().serial + 1 >= std::uint64_t{1} * executor_.layout().stages))
    sample_oldest();
  if (!overlaps_) done = collect();
  const int running = scheduler_.running();  // Parked beams may be about to make way.
  Outcome outcome = settle(done);
  if (offloader_ && !has_steps() && offloader_->has_queued()) {
    // A job may have taken the snapshot that one of these reads.
    if (std::vector<StateCopy> copies = pool_.take_copies(); !copies.empty())
      executor_.launch({.copies = std::move(copies)}, {}, {});
    executor_.synchronize();
    offloader_->start_jobs();
  }
  outcome.is_blocked = is_blocked && scheduler_.running() >= running;

  const DeviceUsage after = executor_.worker().device().usage();
  totals_.barriers += after.barriers - before.barriers;
  totals_.parallel_seconds += after.parallel_seconds - before.parallel_seconds;
  totals_.step_seconds += stopwatch.seconds();
  return outcome;
}

EngineCore::Outcome EngineCore::drain() {
  if (!in_flight_ && !launched_.empty()) sample_oldest();
  return settle(collect());
}

double EngineCore::expected_seconds() const {
  double seconds =
      cost_.seconds(batch_.work) + batch_.tower.seconds + (in_flight_ ? cost_.seconds(in_flight_->work) : 0);
  for (const Step& step : launched_) seconds += cost_.seconds(step.work);
  return seconds * (last_serial_ < kStepsToLearn ? kFirstDoubt : 1);
}

// The devices still compute their rows. Each works in order, so their blocks can go to others at once.
void EngineCore::drop_entries(const std::function<bool(const Step::Entry&)>& matches) {
  if (in_flight_) std::erase_if(in_flight_->entries, matches);
  for (Step& step : launched_) std::erase_if(step.entries, matches);
}

void EngineCore::drop_ended() {
  drop_entries([](const Step::Entry& entry) { return has_ended(*entry.sequence); });
}

// Publishes blocks, and gives back those that are not needed. That must follow the sampling, which reads the slots that
// drafts have borrowed.
EngineCore::Outcome EngineCore::settle(const std::optional<Step>& done) {
  Outcome outcome;
  if (done) {
    finish_drafting(*done);
    outcome.rows = done->rows;
    for (const Step::Entry& entry : done->entries) {
      scheduler_.settle(*entry.sequence);
      searches_.note(*entry.sequence);
      if (!has_ended(*entry.sequence) && !entry.sequence->request->beams) outcome.advanced.push_back(entry.sequence);
    }
  }
  const bool has_searches = searches_.advance();
  drop_ended();
  if (in_flight_) {
    for (const Step::Entry& entry : in_flight_->entries) scheduler_.settle(*entry.sequence);
  }
  outcome.ended = without_beams(scheduler_.remove(has_ended, has_searches));
  if (scheduler_.running() == 0) since_collect_.reset();
  return outcome;
}

bool EngineCore::needs_tokens() {
  if (speculator_ == nullptr) return false;
  StepOutlook outlook{.cost = cost_};
  std::vector<Drafting*> drafting;
  for (const Step::Entry& entry : in_flight_->entries) {
    const Sequence& sequence = *entry.sequence;
    outlook.decoding.add_sequence(1, sequence.size(), 1);
    if (!sequence.drafting || !sequence.in_flight) continue;
    sequence.drafting->tokens_left = sequence.reply.tokens_left() - 1;
    drafting.push_back(sequence.drafting.get());
  }
  return speculator_->needs_tokens(drafting, outlook, host_seconds_);
}

StepOutlook EngineCore::prepare_drafts(const Batch& batch, std::vector<Drafting*>& drafting) {
  const int spare_rows =
      std::clamp(most_rows_ - static_cast<int>(batch.work.rows), 0, std::min(batch.spare_rows, most_drafts_));
  StepOutlook outlook{.cost = cost_, .work = batch.work, .spare_rows = spare_rows};
  for (const ScheduledSequence& entry : batch.scheduled) {
    Sequence& sequence = *entry.sequence;
    outlook.decoding.add_sequence(1, sequence.size(), 1);
    const Submission& request = *sequence.request;
    if (!request.rules.params.speculation) continue;
    if (!sequence.drafting) {
      sequence.drafting = speculator_->follow(
          {sequence.tokens, request.prompt_size, request.scope, sequence.sampler, sequence.table, sequence.slot,
           sequence.adapter_id()},
          sequence.computed, sequence.weights ? sequence.weights->draft : DraftChoice{}, request.tenant);
      // Drafts make do with free blocks: they are never worth a preemption.
      sequence.drafting->borrow_slots = [&pool = pool_, &sequence](int slots) {
        return pool.grow_fully(sequence.table, sequence.most_size() + slots);
      };
    }
    sequence.drafting->tokens_left =
        sequence.reply.tokens_left() - (sequence.most_size() - std::ssize(sequence.tokens));
    sequence.drafting->most_rows = sequence.is_decoding() && entry.may_draft ? speculator_->largest_draft() : 0;
    drafting.push_back(sequence.drafting.get());
  }
  return outlook;
}

// Empty if there is nothing to run, or if the launch has failed.
std::optional<Step> EngineCore::launch() {
  batch_ = scheduler_.schedule(masks_);
  // What a preempted sequence has in flight is computed again, to the same bits.
  drop_entries([](const Step::Entry& entry) { return entry.preemptions != entry.sequence->preemptions; });
  if (hooks_.on_scheduled) hooks_.on_scheduled();
  if (!launch_tower() || batch_.scheduled.empty()) return {};
  Step step{.serial = ++last_serial_};
  if (offloader_) offloader_->note_launch(last_serial_);
  const bool is_launched = attempt(batch_.scheduled, [&] {
    launcher_.begin(batch_.scheduled);
    if (speculator_ != nullptr) {
      std::vector<Drafting*> drafting;
      const StepOutlook outlook = prepare_drafts(batch_, drafting);
      speculator_->propose(drafting, outlook, launcher_);
    }
    scheduler_.reserve_snapshots(batch_);
    launcher_.launch(plan_forward(batch_, tower_.get(), step));
  });
  if (since_collect_ && executor_.worker().device().is_asynchronous())
    host_seconds_ =
        std::lerp(std::min(since_collect_->seconds(), cost_.seconds(step.work)), host_seconds_, kHostMemory);
  if (!is_launched) {
    // Some ranks may have sent it on, and must be done with it before its adapters go.
    if (executor_.layout().stages > 1) executor_.synchronize();
    return {};
  }
  for (const Step::Entry& entry : step.entries) entry.sequence->unsampled += entry.rows;
  return step;
}

// If it fails, the step's rows may need tiles that are not there, so it is given up.
bool EngineCore::launch_tower() {
  if (batch_.tower.work.empty()) return true;
  std::vector<ScheduledSequence> owners;
  for (Sequence* sequence : batch_.tower.owners) owners.push_back({sequence, 0});
  has_tower_in_flight_ = attempt(owners, [&] { executor_.launch({.tower = std::move(batch_.tower.work)}, {}, {}); });
  if (!has_tower_in_flight_) tower_->forget_batch();
  return has_tower_in_flight_;
}

bool EngineCore::goes_on() const {
  const auto is_aborted = [](const ScheduledSequence& entry) { return entry.sequence->request->aborted.load(); };
  return (!hooks_.goes_on || hooks_.goes_on()) && !std::ranges::all_of(batch_.scheduled, is_aborted);
}

void EngineCore::sample_oldest() {
  drop_ended();
  Step& step = in_flight_.emplace(std::move(launched_.front()));
  launched_.pop_front();
  attempt(step.entries, [&] {
    for (const Step::Entry& entry : step.entries) {
      if (Drafting* drafting = entry.sequence->drafting.get())
        Speculator::resolve(*drafting, [&](int future) { return launcher_.guess_for(future); });
    }
    launcher_.sample(plan_sampling(step, speculator_ != nullptr ? speculator_->typical_acceptance() : std::nullopt),
                     step);
  });
}

// Commits the step in flight, and returns it. This also brings the next step's drafts, if they have not been waited
// for.
std::optional<Step> EngineCore::collect() {
  drop_ended();
  std::optional<Step> step = std::exchange(in_flight_, {});
  if (!step && !launcher_.has_drafts_in_flight() && !has_tower_in_flight_) return {};
  StepOutput output = launcher_.collect();
  since_collect_.emplace();
  if (std::exchange(has_tower_in_flight_, false)) tower_->observe(output.tower_seconds);
  if (!step) return {};
  ++totals_.steps;
  if (offloader_) offloader_->start_jobs(step->serial);
  if (!step->entries.empty()) cost_.observe(step->work, output.sampled.seconds);
  for (const Step::Entry& entry : step->entries)
    attempt(std::span(&entry, 1), [&] { commit(*step, entry, output, totals_); });
  return step;
}

void EngineCore::finish_drafting(const Step& step) {
  std::vector<Step::Entry> finished;
  std::ranges::copy_if(step.entries, std::back_inserter(finished),
                       [](const Step::Entry& entry) { return entry.sequence->drafting && has_ended(*entry.sequence); });
  attempt(finished, [&] {
    launcher_.begin({});
    for (const Step::Entry& entry : finished) Speculator::finish(*entry.sequence->drafting, launcher_);
    launcher_.launch();
  });
}

std::vector<std::unique_ptr<Sequence>> EngineCore::end(const std::function<bool(const Sequence&)>& matches,
                                                       FinishReason reason, const std::string& error) {
  std::vector<std::unique_ptr<Sequence>> ended = scheduler_.remove(matches, true);
  for (const auto& sequence : ended) sequence->reply.end(reason, error);
  drop_ended();
  return without_beams(std::move(ended));
}

Sequences EngineCore::release() {
  Sequences all = scheduler_.remove([](const Sequence& /*sequence*/) { return true; }, true);
  for (const auto& sequence : all) {
    sequence->weights.reset();
    sequence->lease.reset();
  }
  if (offloader_) offloader_->stop();
  return all;
}

Sequences EngineCore::without_beams(Sequences removed) {
  if (!searches_.conclude(removed, totals_)) return removed;
  drop_ended();
  scheduler_.remove([](const Sequence& sequence) { return sequence.is_discarded; }, true);
  return removed;
}

EngineStats EngineCore::stats() const {
  EngineStats stats = totals_;
  stats.running = scheduler_.running();
  stats.waiting = scheduler_.waiting();
  if (adapters_ != nullptr) {
    stats.running_adapters = scheduler_.adapter_names(true);
    stats.waiting_adapters = scheduler_.adapter_names(false);
  }
  if (tower_) stats.encoded_image_tokens += tower_->encoded_tokens();
  stats.cache_usage = 1 - static_cast<double>(pool_.free_blocks()) / pool_.total_blocks();
  stats.preemptions += scheduler_.counters().preemptions;
  stats.prefix_cache_queries += scheduler_.counters().prefix_queries;
  stats.prefix_cache_hits += scheduler_.counters().prefix_hits;
  stats.offload_queries += scheduler_.counters().offload_queries;
  stats.host_hits += scheduler_.counters().host_hits;
  stats.disk_hits += scheduler_.counters().disk_hits;
  return stats;
}

}  // namespace outrider
