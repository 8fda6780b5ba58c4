#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "engine/core.h"

namespace outrider {

// The engine's thread, which alone touches its core. The public methods may be called
// from any thread, and only `between_steps` waits for a step.
class StepLoop {
 public:
  StepLoop(LoadedModel& loaded, const EngineOptions& options);
  ~StepLoop();

  // Aborts every request, and waits for the thread to end.
  void stop();

  // The samples of one request.
  void add(std::vector<std::unique_ptr<Sequence>> sequences);
  void abort(RequestId id);
  // Runs `task` on the engine's thread, and throws what it throws.
  void between_steps(std::function<void()> task);
  // As in Engine.
  void pause(Engine::PauseMode mode);
  void resume();
  bool is_paused() const;
  // Like `between_steps`, for a task that changes the loaded model. Every cache is dropped, and running requests are
  // computed again afterwards, but for beam searches, which are aborted.
  void change_model(const std::function<void()>& change);

  EngineStats stats() const;
  bool healthy() const;
  void on_step(std::function<void(int rows)> observer);
  void on_failure(std::function<void(const std::string& reason)> observer);

 private:
  struct Open {
    std::shared_ptr<Submission> request;
    int samples;
  };

  std::unique_ptr<EngineCore> make_core(EngineStats earlier);
  void serve();
  void guard(const std::function<void()>& work);
  bool wait_for_work();
  bool may_step() const;
  void step();
  void wait_for_adapters();
  void end_all(FinishReason reason, const std::string& error, bool only_aborted);
  void give_up(const std::string& reason);
  void deliver(const EngineCore::Outcome& outcome);
  // With the mutex held.
  bool may_take(const Sequence& arrival) const;
  bool has_arrivals() const;
  void take_arrivals(const std::function<bool(const Sequence&)>& is_taken);

  const std::chrono::duration<double> longest_stall_;
  Residency* adapters_;  // Null if LoRA is off.
  Executor& executor_;
  LoadedModel& loaded_;
  const EngineOptions& options_;
  std::unique_ptr<EngineCore> core_;

  mutable std::mutex mutex_;  // Guards the fields from here to the heartbeat.
  std::condition_variable wake_;
  std::vector<std::unique_ptr<Sequence>> arrivals_;
  std::vector<std::packaged_task<void()>> tasks_;
  std::unordered_map<RequestId, Open> open_;
  RequestId newest_ = 0;
  RequestId paused_after_ = 0;
  bool is_paused_ = false;  // Later requests then wait.
  bool is_frozen_ = false;  // So do the earlier ones.
  bool is_changing_ = false;
  bool is_sleeping_ = false;  // As of the last change that has ended.
  std::condition_variable ended_;
  bool has_aborts_ = false;
  bool has_new_adapter_ = false;
  EngineStats stats_;
  std::function<void(int rows)> observer_;
  std::function<void(const std::string& reason)> failure_observer_;
  std::string failure_;  // Why the device is lost. Only the engine's thread writes it.

  std::atomic<Clock::time_point> heartbeat_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace outrider
