#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <thread>
#include <vector>

namespace outrider {

// Decides which adapters are in memory, and loads them on a thread of its own. Safe to use from any thread.
// An adapter that nothing is using stays until its room is needed, and the least recently used goes first.
class Residency {
 public:
  struct Limits {
    int in_use = 1;  // By running requests at one time.
    int resident = 1;
    std::int64_t bytes = 0;
  };

  struct Contents {
    virtual ~Contents() = default;

    std::int64_t bytes = 0;
  };

  // One version of one adapter. Its contents are freed with it.
  class Entry {
   public:
    using Load = std::function<std::shared_ptr<const Contents>()>;

    explicit Entry(Load load) : load_(std::move(load)) {}

   private:
    friend class Residency;

    Load load_;
    std::shared_ptr<const Contents> contents_;
    std::string error_;  // Of the latest load, until its users have left.
    bool queued_ = false;
    int users_ = 0;
    std::uint64_t last_use_ = 0;
  };

  // Neither is set while the adapter is being loaded.
  struct Status {
    std::shared_ptr<const Contents> contents;
    std::string error;
  };

  // Keeps an adapter in use for as long as any copy lives, which must not be longer than the Residency.
  using Lease = std::shared_ptr<Entry>;

  explicit Residency(const Limits& limits);
  ~Residency();

  // Null if as many other adapters as allowed are in use. Starts loading if that is needed.
  Lease acquire(const std::shared_ptr<Entry>& entry);
  Status status(const Lease& lease) const;
  // Loads on the caller's thread, so that a failure is the caller's exception.
  void preload(const std::shared_ptr<Entry>& entry);
  // For a change of the model's weights: waits for loads, frees all contents, and lets none be loaded while the lock is
  // held. No adapter may be in use.
  [[nodiscard]] std::unique_lock<std::shared_mutex> clear();
  // Holds that off, for whoever else reads the model.
  [[nodiscard]] std::shared_lock<std::shared_mutex> keep_model() { return std::shared_lock(model_mutex_); }

  // Called on the loading thread after each load.
  void on_loaded(std::function<void()> observer);

 private:
  void serve();
  void release(Entry& entry);
  void install(const std::shared_ptr<Entry>& entry, std::shared_ptr<const Contents> contents);
  void evict(int room);

  const Limits limits_;
  std::shared_mutex model_mutex_;
  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::shared_ptr<Entry>> queue_;
  std::vector<std::weak_ptr<Entry>> resident_;
  int in_use_ = 0;
  std::uint64_t clock_ = 0;
  bool stopping_ = false;
  std::mutex observer_mutex_;
  std::function<void()> observer_;
  std::thread thread_;
};

}  // namespace outrider
