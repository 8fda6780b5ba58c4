#include "engine/step_loop.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "base/environment_number.h"
#include "base/log.h"
#include "base/start_thread.h"

namespace outrider {
namespace {

struct StepAbandoned {};

// How often an idle engine looks whether its device is still there.
constexpr std::chrono::milliseconds kIdleCheck{500};

// vLLM has had both names for it.
std::chrono::duration<double> longest_stall() {
  for (const char* name : {"VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS", "VLLM_ENGINE_ITERATION_TIMEOUT_S"}) {
    if (const auto seconds = environment_number(name)) return std::chrono::duration<double>(*seconds);
  }
  return std::chrono::minutes(1);
}

bool has_ended(const Sequence& sequence) { return sequence.reply.has_ended(); }

SchedulerOptions scheduler_options_for(const LoadedModel& loaded, const EngineOptions& options) {
  SchedulerOptions scheduling = scheduler_options(options, loaded.info.uses_host_memory);
  scheduling.recompute_last_cached = loaded.speculator && loaded.speculator->needs().every_position;
  return scheduling;
}

}  // namespace

StepLoop::StepLoop(LoadedModel& loaded, const EngineOptions& options)
    : longest_stall_(longest_stall()),
      adapters_(loaded.adapters.get()),
      pool_(loaded.pool_blocks(), loaded.paging),
      context_(*loaded.model, loaded.speculator.get(), pool_),
      scheduler_(scheduler_options_for(loaded, options), pool_, context_.cost),
      stats_(context_.totals),
      thread_(start_thread([this] { serve(); })) {
  if (adapters_ == nullptr) return;
  adapters_->on_loaded([this] {
    const std::scoped_lock lock(mutex_);
    has_new_adapter_ = true;
    wake_.notify_one();
  });
}

StepLoop::~StepLoop() { stop(); }

void StepLoop::stop() {
  if (!thread_.joinable()) return;
  if (adapters_ != nullptr) adapters_->on_loaded({});
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void StepLoop::add(std::vector<std::unique_ptr<Sequence>> sequences) {
  const std::shared_ptr<Submission> request = sequences.front()->request;
  {
    const std::scoped_lock lock(mutex_);
    if (open_.empty()) heartbeat_ = Clock::now();
    open_.emplace(request->id, Open{request, static_cast<int>(sequences.size())});
    std::ranges::move(sequences, std::back_inserter(arrivals_));
  }
  wake_.notify_one();
}

void StepLoop::abort(RequestId id) {
  const std::scoped_lock lock(mutex_);
  const auto found = open_.find(id);
  if (found == open_.end()) return;
  found->second.request->aborted = true;
  has_aborts_ = true;
  wake_.notify_one();
}

void StepLoop::between_steps(std::function<void()> task) {
  std::unique_lock lock(mutex_);
  std::future<void> done = tasks_.emplace_back(std::move(task)).get_future();
  lock.unlock();
  wake_.notify_one();
  done.get();
}

EngineStats StepLoop::stats() const {
  const std::scoped_lock lock(mutex_);
  EngineStats stats = stats_;
  stats.waiting += static_cast<int>(arrivals_.size());
  return stats;
}

bool StepLoop::healthy() const {
  const std::scoped_lock lock(mutex_);
  return failure_.empty() && (open_.empty() || Clock::now() - heartbeat_.load() < longest_stall_);
}

void StepLoop::on_step(std::function<void(int rows)> observer) {
  const std::scoped_lock lock(mutex_);
  observer_ = std::move(observer);
}

void StepLoop::on_failure(std::function<void(const std::string& reason)> observer) {
  const std::scoped_lock lock(mutex_);
  failure_observer_ = std::move(observer);
  if (failure_observer_ && !failure_.empty()) failure_observer_(failure_);
}

void StepLoop::serve() {
  pthread_setname_np(pthread_self(), "outrider-engine");
  while (wait_for_work()) {
    try {
      if (!failure_.empty()) {
        end_all(FinishReason::kError, failure_, false);
      } else if (scheduler_.running() + scheduler_.waiting() > 0) {
        step();
      } else {
        context_.model.device().synchronize();
      }
    } catch (const DeviceLost& loss) {
      give_up(loss.what());
    } catch (const Error& error) {
      log::error("the engine failed between steps: {}", error.what());
      end_all(FinishReason::kError, error.what(), false);
    }
  }
}

// Takes in arrivals, aborts and tasks. Returns false once the engine is stopping.
bool StepLoop::wait_for_work() {
  std::unique_lock lock(mutex_);
  wake_.wait_for(lock, kIdleCheck, [&] { return stopping_ || !open_.empty() || !tasks_.empty(); });
  for (auto& sequence : std::exchange(arrivals_, {})) scheduler_.add(std::move(sequence));
  stats_.waiting = scheduler_.waiting();
  const bool stopping = stopping_;
  const bool has_aborts = std::exchange(has_aborts_, false);
  auto tasks = std::exchange(tasks_, {});
  lock.unlock();

  for (auto& task : tasks) task();
  if (stopping || has_aborts) end_all(FinishReason::kAbort, "", !stopping);
  return !stopping;
}

void StepLoop::end_all(FinishReason reason, const std::string& error, bool only_aborted) {
  auto ended =
      scheduler_.remove([&](const Sequence& sequence) { return !only_aborted || sequence.request->aborted; }, true);
  for (const auto& sequence : ended) sequence->reply.end(reason, error);
  deliver({}, std::move(ended));
}

void StepLoop::give_up(const std::string& reason) {
  log::error("the engine cannot go on: {}", reason);
  end_all(FinishReason::kError, reason, false);
  const std::scoped_lock lock(mutex_);
  failure_ = reason;
  if (failure_observer_) failure_observer_(reason);
}

void StepLoop::step() {
  if (adapters_ != nullptr && scheduler_.claim_adapters(*adapters_))
    return deliver({}, scheduler_.remove(has_ended, true));
  const Batch batch = scheduler_.schedule();
  deliver({}, {});
  if (batch.scheduled.empty()) return wait_for_adapters();
  context_.between_layers = [&] { check_in(batch); };
  try {
    const int rows = run_step(context_, batch);
    for (const ScheduledSequence& entry : batch.scheduled) {
      Sequence& sequence = *entry.sequence;
      if (sequence.drafting && sequence.reply.has_ended()) context_.speculator->finish(*sequence.drafting);
      scheduler_.settle(sequence);
    }
    std::unique_lock lock(mutex_);
    const auto observer = observer_;
    lock.unlock();
    if (observer) observer(rows);
  } catch (const StepAbandoned&) {
    for (const ScheduledSequence& entry : batch.scheduled) entry.sequence->reply.end(FinishReason::kAbort);
  } catch (const DeviceLost&) {
    throw;
  } catch (const std::exception& error) {
    log::error("a step of {} sequences failed: {}", batch.scheduled.size(), error.what());
    for (const ScheduledSequence& entry : batch.scheduled)
      entry.sequence->reply.end(FinishReason::kError, error.what());
  }
  deliver(batch.scheduled, scheduler_.remove(has_ended, false));
}

// A long load is no stall of the engine's, so the heartbeat goes on.
void StepLoop::wait_for_adapters() {
  context_.model.device().synchronize();  // Evicted adapters may be waiting in its queue to be freed.
  std::unique_lock lock(mutex_);
  heartbeat_ = Clock::now();
  wake_.wait_for(lock, std::chrono::seconds(1), [&] {
    return std::exchange(has_new_adapter_, false) || stopping_ || has_aborts_ || !arrivals_.empty() || open_.empty();
  });
}

void StepLoop::check_in(const Batch& batch) {
  heartbeat_ = Clock::now();
  const auto is_aborted = [](const ScheduledSequence& entry) { return entry.sequence->request->aborted.load(); };
  if (stopping_ || std::ranges::all_of(batch.scheduled, is_aborted)) throw StepAbandoned();
}

// The statistics go first, so that a client which has its reply also finds it counted.
void StepLoop::deliver(std::span<const ScheduledSequence> scheduled, std::vector<std::unique_ptr<Sequence>> ended) {
  {
    const std::scoped_lock lock(mutex_);
    stats_ = context_.totals;
    stats_.running = scheduler_.running();
    stats_.waiting = scheduler_.waiting();
    if (adapters_ != nullptr) {
      stats_.running_adapters = scheduler_.adapter_names(true);
      stats_.waiting_adapters = scheduler_.adapter_names(false);
    }
    stats_.cache_usage = 1 - static_cast<double>(pool_.free_blocks()) / pool_.total_blocks();
    stats_.preemptions = scheduler_.counters().preemptions;
    stats_.prefix_cache_queries = scheduler_.counters().prefix_queries;
    stats_.prefix_cache_hits = scheduler_.counters().prefix_hits;
    for (const auto& sequence : ended) {
      if (--open_.at(sequence->request->id).samples == 0) open_.erase(sequence->request->id);
    }
  }
  const auto send = [](Sequence& sequence) {
    if (auto delta = sequence.reply.take()) sequence.request->sink(std::move(*delta));
  };
  for (const ScheduledSequence& entry : scheduled) {
    if (!entry.sequence->reply.has_ended()) send(*entry.sequence);
  }
  for (const auto& sequence : ended) send(*sequence);
}

}  // namespace outrider
