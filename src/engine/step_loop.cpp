#include "engine/step_loop.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "base/environment_number.h"
#include "base/error.h"
#include "base/log.h"
#include "base/start_thread.h"

namespace outrider {
namespace {

// How often an idle engine looks whether its device is still there.
constexpr std::chrono::milliseconds kIdleCheck{500};

// vLLM has had both names for it.
std::chrono::duration<double> longest_stall() {
  for (const char* name : {"VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS", "VLLM_ENGINE_ITERATION_TIMEOUT_S"}) {
    if (const auto seconds = environment_number(name)) return std::chrono::duration<double>(*seconds);
  }
  return std::chrono::minutes(1);
}

}  // namespace

StepLoop::StepLoop(LoadedModel& loaded, const EngineOptions& options)
    : longest_stall_(longest_stall()),
      adapters_(loaded.adapters.get()),
      executor_(*loaded.executor),
      loaded_(loaded),
      options_(options),
      core_(make_core({})),
      stats_(core_->stats()),
      thread_(start_thread([this] { serve(); })) {
  if (adapters_ == nullptr) return;
  adapters_->on_loaded([this] {
    const std::scoped_lock lock(mutex_);
    has_new_adapter_ = true;
    wake_.notify_one();
  });
}

std::unique_ptr<EngineCore> StepLoop::make_core(EngineStats earlier) {
  const auto goes_on = [this] {
    heartbeat_ = Clock::now();
    return !stopping_;
  };
  return std::make_unique<EngineCore>(loaded_, options_, EngineCore::Hooks{[this] { deliver({}); }, goes_on},
                                      std::move(earlier));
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
    newest_ = std::max(newest_, request->id);
    open_.emplace(request->id, Open{request, request->rules.params.n});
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

void StepLoop::pause(Engine::PauseMode mode) {
  between_steps([&] {
    std::unique_lock lock(mutex_);
    if (!std::exchange(is_paused_, true)) paused_after_ = newest_;
    is_frozen_ = mode == Engine::PauseMode::kKeep;
    // A change of the model may have sent earlier requests back.
    if (mode == Engine::PauseMode::kAbort)
      take_arrivals([&](const Sequence& sequence) { return sequence.request->id <= paused_after_; });
    lock.unlock();
    if (mode == Engine::PauseMode::kAbort) end_all(FinishReason::kAbort, "", false);
    if (mode != Engine::PauseMode::kWait && failure_.empty()) guard([&] { deliver(core_->drain()); });
  });
  std::unique_lock lock(mutex_);
  const auto is_earlier = [&](const auto& entry) { return entry.first <= paused_after_; };
  ended_.wait(lock,
              [&] { return !is_paused_ || is_frozen_ || is_sleeping_ || std::ranges::none_of(open_, is_earlier); });
}

void StepLoop::resume() {
  const std::scoped_lock lock(mutex_);
  is_paused_ = is_frozen_ = false;
  heartbeat_ = Clock::now();
  wake_.notify_one();
  ended_.notify_all();
}

bool StepLoop::is_paused() const {
  const std::scoped_lock lock(mutex_);
  return is_paused_;
}

void StepLoop::change_model(const std::function<void()>& change) {
  between_steps([&] {
    if (failure_.empty()) guard([&] { deliver(core_->drain()); });
    if (!failure_.empty()) fail("{}", failure_);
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
      is_sleeping_ = loaded_.is_asleep;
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
  const bool rests = open_.empty() || is_paused_ || is_changing_ || loaded_.is_asleep;
  return failure_.empty() && (rests || Clock::now() - heartbeat_.load() < longest_stall_);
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
    guard([&] {
      if (!failure_.empty()) {
        end_all(FinishReason::kError, failure_, false);
      } else if (may_step()) {
        step();
      } else {
        executor_.idle();
      }
    });
  }
}

void StepLoop::guard(const std::function<void()>& work) {
  try {
    work();
  } catch (const DeviceLost& loss) {
    give_up(loss.what());
  } catch (const std::exception& error) {
    log::error("the engine failed between steps: {}", error.what());
    end_all(FinishReason::kError, error.what(), false);
  }
}

bool StepLoop::may_take(const Sequence& arrival) const {
  if (!failure_.empty()) return true;
  return !loaded_.is_asleep && !is_frozen_ && (!is_paused_ || arrival.request->id <= paused_after_);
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
           (failure_.empty() && !is_frozen_ && core_->has_work());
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
  return !is_frozen_ && !stopping_ && core_->has_work();
}

void StepLoop::end_all(FinishReason reason, const std::string& error, bool only_aborted) {
  const auto matches = [&](const Sequence& sequence) { return !only_aborted || sequence.request->aborted; };
  deliver({.ended = core_->end(matches, reason, error)});
}

void StepLoop::give_up(const std::string& reason) {
  log::error("the engine cannot go on: {}", reason);
  end_all(FinishReason::kError, reason, false);
  const std::scoped_lock lock(mutex_);
  failure_ = reason;
  if (failure_observer_) failure_observer_(reason);
}

void StepLoop::step() {
  const EngineCore::Outcome outcome = core_->step();
  if (outcome.is_blocked) return wait_for_adapters();
  heartbeat_ = Clock::now();
  std::unique_lock lock(mutex_);
  const auto observer = observer_;
  lock.unlock();
  if (observer && outcome.rows > 0) observer(outcome.rows);
  deliver(outcome);
}

// A long load is no stall of the engine's, so the heartbeat goes on.
void StepLoop::wait_for_adapters() {
  executor_.idle();  // Evicted adapters may be waiting to be freed.
  std::unique_lock lock(mutex_);
  heartbeat_ = Clock::now();
  wake_.wait_for(lock, std::chrono::seconds(1), [&] {
    return std::exchange(has_new_adapter_, false) || stopping_ || has_aborts_ || !tasks_.empty() || has_arrivals() ||
           open_.empty();
  });
}

// The statistics go first, so that a client which has its reply also finds it counted.
void StepLoop::deliver(const EngineCore::Outcome& outcome) {
  {
    EngineStats stats = core_->stats();
    const std::scoped_lock lock(mutex_);
    stats_ = std::move(stats);
    if (is_paused_) ended_.notify_all();
    for (const auto& sequence : outcome.ended) {
      if (--open_.at(sequence->request->id).samples == 0) open_.erase(sequence->request->id);
    }
  }
  const auto send = [](Sequence& sequence) {
    if (auto delta = sequence.reply.take()) sequence.request->sink(std::move(*delta));
  };
  for (Sequence* sequence : outcome.advanced) send(*sequence);
  for (const auto& sequence : outcome.ended) send(*sequence);
}

}  // namespace outrider
