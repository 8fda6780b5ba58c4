#include "engine/step_loop.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/start_thread.h"

namespace outrider {
namespace {

// How often an idle engine looks whether its device is still there.
constexpr std::chrono::milliseconds kIdleCheck{500};

constexpr double kLongestStallSeconds = 60;

}  // namespace

StepLoop::StepLoop(const LoadedModel& loaded, const EngineOptions& options, int replica, FailureObserver on_loss)
    : longest_stall_(given_stall_seconds().value_or(kLongestStallSeconds)),
      loaded_(loaded),
      replica_(*loaded.replicas[replica]),
      on_loss_(std::move(on_loss)),
      options_(options),
      core_(make_core({})) {
  stats_ = core_->stats();
  thread_ = start_thread([this] { serve(); });
  if (replica_.adapters) replica_.adapters->on_loaded([this] { unblock(); });
}

std::unique_ptr<EngineCore> StepLoop::make_core(EngineStats earlier) {
  const EngineCore::Hooks hooks{.on_scheduled =
                                    [this] {
                                      pulse_.expected_seconds = core_->expected_seconds();
                                      deliver({});
                                    },
                                .goes_on =
                                    [this] {
                                      beat();
                                      return !stopping_;
                                    },
                                .on_copied = [this] { unblock(); }};
  return std::make_unique<EngineCore>(loaded_, replica_, options_, hooks, std::move(earlier));
}

void StepLoop::beat() {
  heartbeat_ = Clock::now();
  pulse_.beat();
}

void StepLoop::unblock() {
  const std::scoped_lock lock(mutex_);
  is_unblocked_ = true;
  wake_.notify_one();
}

StepLoop::~StepLoop() { stop(); }

void StepLoop::stop() {
  if (!thread_.joinable()) return;
  if (replica_.adapters) replica_.adapters->on_loaded({});
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void StepLoop::add(std::vector<std::unique_ptr<Sequence>> sequences) {
  const std::shared_ptr<Submission> request = sequences.front()->request;
  const int samples = request->rules.params.n;
  Open open{request, std::vector<bool>(samples), samples, Clock::now()};
  std::unique_lock lock(mutex_);
  if (has_failed_) {
    lock.unlock();
    return report_failure(open);
  }
  if (open_.empty()) heartbeat_ = Clock::now();
  newest_ = std::max(newest_, request->id);
  open_.emplace(request->id, std::move(open));
  std::ranges::move(sequences, std::back_inserter(arrivals_));
  lock.unlock();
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
  if (has_failed_) throw DeviceLost(failure_);
  std::future<void> done = tasks_.emplace_back(std::move(task)).get_future();
  lock.unlock();
  wake_.notify_one();
  try {
    done.get();
  } catch (const std::future_error&) {
    throw DeviceLost(failure_);  // `fail` has dropped it.
  }
}

void StepLoop::pause(Engine::PauseMode mode, Holder holder) {
  between_steps([&] {
    std::unique_lock lock(mutex_);
    if (!is_held()) paused_after_ = newest_;
    holds_[holder] = mode;
    // A change of the model may have sent earlier requests back.
    if (mode == Engine::PauseMode::kAbort)
      take_arrivals([&](const Sequence& sequence) { return sequence.request->id <= paused_after_; });
    lock.unlock();
    if (mode == Engine::PauseMode::kAbort) end_all(FinishReason::kAbort, "", false);
    if (mode != Engine::PauseMode::kWait) drain();
  });
  std::unique_lock lock(mutex_);
  const auto is_earlier = [&](const auto& entry) { return entry.first <= paused_after_; };
  ended_.wait(
      lock, [&] { return !holds_[holder] || is_frozen() || is_sleeping_ || std::ranges::none_of(open_, is_earlier); });
}

void StepLoop::resume(Holder holder) {
  const std::scoped_lock lock(mutex_);
  holds_[holder].reset();
  heartbeat_ = Clock::now();
  wake_.notify_one();
  ended_.notify_all();
}

bool StepLoop::is_paused() const {
  const std::scoped_lock lock(mutex_);
  return holds_[kUser].has_value();
}

void StepLoop::drain() {
  if (has_failed_) return;
  guard([&] {
    do {
      deliver(core_->drain());
      beat();
    } while (core_->has_steps());
    replica_.executor->synchronize();
  });
}

void StepLoop::change_model(const std::function<void()>& change) {
  between_steps([&] {
    drain();
    if (has_failed_) throw DeviceLost(failure_);
    const auto is_beam = [](const Sequence& sequence) { return sequence.request->beams != nullptr; };
    deliver({.ended = core_->end(is_beam, FinishReason::kAbort)});
    Sequences kept = core_->release();
    std::unique_lock lock(mutex_);
    is_changing_ = true;
    arrivals_.insert(arrivals_.begin(), std::move_iterator(kept.begin()), std::move_iterator(kept.end()));
    lock.unlock();
    deliver({});
    const auto go_on = [&] {
      core_ = make_core(core_->stats());
      lock.lock();
      is_changing_ = false;
      is_sleeping_ = replica_.is_asleep;
      ended_.notify_all();
      heartbeat_ = Clock::now();
    };
    try {
      change();
    } catch (const DeviceLost& loss) {
      give_up(loss.what());
      throw;
    } catch (const std::exception&) {
      go_on();
      throw;
    }
    go_on();
  });
}

EngineStats StepLoop::stats() const {
  const std::scoped_lock lock(mutex_);
  EngineStats stats = stats_;
  stats.is_sleeping = is_sleeping_;
  stats.waiting += static_cast<int>(arrivals_.size());
  return stats;
}

bool StepLoop::healthy() const {
  const std::scoped_lock lock(mutex_);
  const bool rests = open_.empty() || is_held() || is_changing_ || replica_.is_asleep;
  return !has_failed_ && (rests || Clock::now() - heartbeat_.load() < longest_stall_);
}

void StepLoop::on_step(std::function<void(int rows)> observer) {
  const std::scoped_lock lock(mutex_);
  observer_ = std::move(observer);
}

void StepLoop::serve() {
  pthread_setname_np(pthread_self(), "outrider-engine");
  replica_.executor->settle_thread();
  while (wait_for_work()) {
    guard([&] {
      if (has_failed_) {
        end_all(FinishReason::kError, failure_, false);
      } else if (may_step()) {
        step();
      } else {
        replica_.executor->idle();
      }
    });
  }
}

void StepLoop::guard(const std::function<void()>& work) {
  pulse_.beat();
  pulse_.is_working = true;
  try {
    work();
  } catch (const DeviceLost& loss) {
    give_up(loss.what());
  } catch (const std::exception& error) {
    log::error("the engine failed between steps: {}", error.what());
    end_all(FinishReason::kError, error.what(), false);
  }
  pulse_.is_working = false;
}

bool StepLoop::may_take(const Sequence& arrival) const {
  if (has_failed_) return true;
  return !replica_.is_asleep && !is_frozen() && (!is_held() || arrival.request->id <= paused_after_);
}

bool StepLoop::has_arrivals() const {
  return std::ranges::any_of(arrivals_, [&](const auto& sequence) { return may_take(*sequence); });
}

void StepLoop::take_arrivals(const std::function<bool(const Sequence&)>& is_taken) {
  for (auto& sequence : arrivals_) {
    if (is_taken(*sequence)) core_->add(std::move(sequence));
  }
  std::erase(arrivals_, nullptr);
  stats_.waiting = core_->waiting();
}

// Takes in arrivals, aborts and tasks. Returns false once the engine is stopping.
bool StepLoop::wait_for_work() {
  std::unique_lock lock(mutex_);
  wake_.wait_for(lock, kIdleCheck, [&] {
    return stopping_ || has_aborts_ || !tasks_.empty() || has_arrivals() ||
           (!has_failed_ && !is_frozen() && core_->has_work());
  });
  take_arrivals([&](const Sequence& sequence) {
    return stopping_ || may_take(sequence) || (has_aborts_ && sequence.request->aborted);
  });
  const bool stopping = stopping_;
  const bool has_aborts = std::exchange(has_aborts_, false);
  auto tasks = std::exchange(tasks_, {});
  lock.unlock();

  if (has_aborts) end_all(FinishReason::kAbort, "", true);
  for (auto& task : tasks) task();
  // A task may have sent sequences back to the arrivals.
  if (stopping && tasks.empty()) end_all(FinishReason::kAbort, "", false);
  return !stopping || !tasks.empty();
}

bool StepLoop::may_step() const {
  const std::scoped_lock lock(mutex_);
  return !is_frozen() && !stopping_ && core_->has_work();
}

void StepLoop::end_all(FinishReason reason, const std::string& error, bool only_aborted) {
  const auto matches = [&](const Sequence& sequence) { return !only_aborted || sequence.request->aborted; };
  deliver({.ended = core_->end(matches, reason, error)});
}

void StepLoop::give_up(const std::string& reason) { on_loss_ ? on_loss_(reason) : fail(reason); }

void StepLoop::fail(const std::string& reason) {
  const std::scoped_lock delivering(delivering_);
  std::unique_lock lock(mutex_);
  if (has_failed_) return;
  failure_ = reason;
  has_failed_ = true;
  const auto all = std::exchange(open_, {});
  tasks_.clear();
  ended_.notify_all();
  lock.unlock();
  for (const auto& [id, open] : all) report_failure(open);
}

void StepLoop::report_failure(const Open& open) const {
  const OutputSink& sink = open.request->sink;
  for (int sample = 0; sample < std::ssize(open.has_ended); ++sample) {
    if (!open.has_ended[sample])
      sink({.index = sample,
            .finish = Finish{
                .reason = FinishReason::kError, .error = failure_, .arrived = open.arrived, .finished = Clock::now()}});
  }
}

void StepLoop::step() {
  const EngineCore::Outcome outcome = core_->step();
  if (outcome.is_blocked) return wait_to_be_unblocked();
  beat();
  std::unique_lock lock(mutex_);
  const auto observer = observer_;
  lock.unlock();
  if (observer && outcome.rows > 0) observer(outcome.rows);
  deliver(outcome);
}

// A long load is no stall of the engine's, so the heartbeat goes on.
void StepLoop::wait_to_be_unblocked() {
  deliver({});
  replica_.executor->idle();  // Evicted adapters may be waiting to be freed.
  std::unique_lock lock(mutex_);
  heartbeat_ = Clock::now();
  wake_.wait_for(lock, std::chrono::seconds(1), [&] {
    return std::exchange(is_unblocked_, false) || stopping_ || has_aborts_ || !tasks_.empty() || has_arrivals() ||
           !core_->has_work();
  });
}

// The statistics go first, so that a client which has its reply also finds it counted.
void StepLoop::deliver(const EngineCore::Outcome& outcome) {
  const std::scoped_lock delivering(delivering_);
  if (has_failed_) return;
  {
    EngineStats stats = core_->stats();
    const std::scoped_lock lock(mutex_);
    stats_ = std::move(stats);
    if (is_held()) ended_.notify_all();
    for (const auto& sequence : outcome.ended) {
      Open& open = open_.at(sequence->request->id);
      open.has_ended[sequence->index] = true;
      if (--open.samples == 0) open_.erase(sequence->request->id);
    }
  }
  const auto send = [](Sequence& sequence) {
    if (auto delta = sequence.reply.take()) sequence.request->sink(std::move(*delta));
  };
  for (Sequence* sequence : outcome.advanced) send(*sequence);
  for (const auto& sequence : outcome.ended) send(*sequence);
}

}  // namespace outrider
