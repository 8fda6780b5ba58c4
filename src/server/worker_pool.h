#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace outrider::server {

// Threads for work whose length a client decides: parsing, templates, tokenizing and writing whole replies.
class WorkerPool {
 public:
  explicit WorkerPool(int threads);
  ~WorkerPool();

  // `task` must not throw. After `stop` it never runs.
  void post(std::function<void()> task);
  // Waits for the tasks that have begun.
  void stop();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::function<void()>> tasks_;
  bool stopped_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace outrider::server
