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
#include "engine/watchdog.h"

namespace outrider {

// A replica's thread, which alone touches its core. The public methods may be called
// from any thread, and only `between_steps` waits for a step.
class StepLoop {
 public:
  using FailureObserver = std::function<void(const std::string& reason)>;

  // `on_loss` hears that the replica is lost, and must `fail` it. Without one, it does so itself.
  StepLoop(const LoadedModel& loaded, const EngineOptions& options, int replica = 0, FailureObserver on_loss = {});
  ~StepLoop();

  // Aborts every request, and waits for the thread to end.
  void stop();

  // The samples of one request.
  void add(std::vector<std::unique_ptr<Sequence>> sequences);
  void abort(RequestId id);
  // Runs `task` on the engine's thread, and throws what it throws.
  void between_steps(std::function<void()> task);
  // As in Engine. Each holder's pause lasts until that one resumes.
  enum Holder : std::uint8_t { kUser, kSleep };
  void pause(Engine::PauseMode mode, Holder holder = kUser);
  void resume(Holder holder = kUser);
  bool is_paused() const;
  // Like `between_steps`, for a task that changes the loaded model. Every cache is dropped, and running requests are
  // computed again afterwards, but for beam searches, which are aborted.
  void change_model(const std::function<void()>& change);

  EngineStats stats() const;
  bool healthy() const;
  void on_step(std::function<void(int rows)> observer);
  // Ends every request with this error, later ones too, even if the thread hangs.
  void fail(const std::string& reason);
  Pulse& pulse() { return pulse_; }

 private:
  struct Open {
    std::shared_ptr<Submission> request;
    std::vector<bool> has_ended;  // For each sample.
    int samples;                  // That have not.
    Clock::time_point arrived;
  };

  std::unique_ptr<EngineCore> make_core(EngineStats earlier);
  void serve();
  void guard(const std::function<void()>& work);
  bool wait_for_work();
  bool may_step() const;
  void step();
  void drain();
  void wait_to_be_unblocked();
  void unblock();
  void beat();
  void report_failure(const Open& open) const;
  void end_all(FinishReason reason, const std::string& error, bool only_aborted);
  void give_up(const std::string& reason);
  void deliver(const EngineCore::Outcome& outcome);
  // With the mutex held.
  bool is_held() const { return holds_[kUser] || holds_[kSleep]; }
  bool is_frozen() const { return std::ranges::count(holds_, std::optional(Engine::PauseMode::kKeep)) > 0; }
  bool may_take(const Sequence& arrival) const;
  bool has_arrivals() const;
  void take_arrivals(const std::function<bool(const Sequence&)>& is_taken);

  const std::chrono::duration<double> longest_stall_;
  const LoadedModel& loaded_;
  Replica& replica_;
  const FailureObserver on_loss_;
  const EngineOptions& options_;

  mutable std::mutex mutex_;  // Guards the fields from here to the heartbeat.
  std::condition_variable wake_;
  std::vector<std::unique_ptr<Sequence>> arrivals_;
  std::vector<std::packaged_task<void()>> tasks_;
  std::unordered_map<RequestId, Open> open_;
  RequestId newest_ = 0;
  RequestId paused_after_ = 0;
  std::array<std::optional<Engine::PauseMode>, 2> holds_;  // With any, later requests wait.
  bool is_changing_ = false;
  bool is_sleeping_ = false;  // As of the last change that has ended.
  std::condition_variable ended_;
  bool has_aborts_ = false;
  bool is_unblocked_ = false;
  EngineStats stats_;
  std::function<void(int rows)> observer_;
  std::string failure_;  // It does not change once `has_failed_`.

  std::atomic<Clock::time_point> heartbeat_;
  Pulse pulse_;
  std::mutex delivering_;  // Taken before the other.
  std::atomic<bool> has_failed_ = false;
  std::atomic<bool> stopping_ = false;
  std::unique_ptr<EngineCore> core_;
  std::thread thread_;
};

}  // namespace outrider
