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
  // With `niceness`, its threads get a smaller share of a core that the engine also wants.
  explicit WorkerPool(int threads, int niceness = 0);
  ~WorkerPool();

  // `task` must not throw. After `stop` it never runs.
  void post(std::function<void()> task);
  // Waits for the tasks that have begun.
  void stop();

 private:
  void work(int niceness);

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::function<void()>> tasks_;
  bool stopped_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace outrider::server
