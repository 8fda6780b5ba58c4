#include "server/worker_pool.h"

#include <unistd.h>

#include <tuple>

#include "base/start_thread.h"

namespace outrider::server {

WorkerPool::WorkerPool(int threads, int niceness) {
  try {
    for (int i = 0; i < threads; ++i) threads_.push_back(start_thread([this, niceness] { work(niceness); }));
  } catch (const Error&) {
    stop();
    throw;
  }
}

WorkerPool::~WorkerPool() { stop(); }

void WorkerPool::post(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  wake_.notify_one();
}

void WorkerPool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void WorkerPool::work(int niceness) {
  std::ignore = nice(niceness);  // On Linux it is the thread's own.
  while (true) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [this] { return stopped_ || !tasks_.empty(); });
    if (stopped_) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace outrider::server
