#include "device/thread_pool.h"

#include <pthread.h>

#include <utility>

#include "base/spin.h"
#include "base/start_thread.h"
#include "base/stopwatch.h"

namespace outrider {
namespace {

constexpr std::uint64_t kOneFromEnd = std::uint64_t{1} << 32;

#if defined(__x86_64__)
constexpr std::uint64_t kFlushToZero = 0x9fc0;
std::uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(std::uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr std::uint64_t kFlushToZero = 1U << 24;
std::uint64_t float_mode() {
  std::uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
// New threads inherit the caller's mode.
constexpr std::uint64_t kFlushToZero = 0;
std::uint64_t float_mode() { return 0; }
void set_float_mode(std::uint64_t /*mode*/) {}
#endif

class ScopedFloatMode {
 public:
  ScopedFloatMode() { set_float_mode(kFlushToZero); }
  ~ScopedFloatMode() { set_float_mode(saved_); }

 private:
  std::uint64_t saved_ = float_mode();
};

// Returns -1 if the run is empty.
int claim(std::atomic<std::uint64_t>& bounds, bool from_front) {
  std::uint64_t seen = bounds.load(std::memory_order_relaxed);
  while (true) {
    const auto first = static_cast<int>(seen & (kOneFromEnd - 1));
    const auto end = static_cast<int>(seen >> 32);
    if (first >= end) return -1;
    if (bounds.compare_exchange_weak(seen, from_front ? seen + 1 : seen - kOneFromEnd, std::memory_order_acquire)) {
      return from_front ? first : end - 1;
    }
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads, const Placement& place) : runs_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.push_back(start_thread([this, thread, place] {
        if (place) place(thread);
        serve(thread);
      }));
    }
  } catch (const Error&) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++epoch_;
  epoch_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int count, const void* task, Invoke invoke) {
  const ScopedFloatMode mode;
  if (count <= 1 || workers_.empty()) {
    for (int index = 0; index < count; ++index) invoke(task, index, 0);
    return;
  }
  const Stopwatch stopwatch;
  task_ = task;
  invoke_ = invoke;
  unfinished_.store(count, std::memory_order_relaxed);
  // Rounding up gives any odd task to the caller, who starts first.
  const auto boundary = [&](std::uint64_t thread) { return (count * thread + runs_.size() - 1) / runs_.size(); };
  for (std::size_t thread = 0; thread < runs_.size(); ++thread) {
    runs_[thread].bounds.store(boundary(thread) | boundary(thread + 1) << 32, std::memory_order_release);
  }
  ++epoch_;
  if (sleepers_ > 0) epoch_.notify_all();

  work(0);
  while (!spin_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
    ++sleepers_;
    if (const int left = unfinished_; left != 0) unfinished_.wait(left);
    --sleepers_;
  }
  ++shared_jobs_;
  shared_seconds_ += stopwatch.seconds();
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::serve(int thread) {
  pthread_setname_np(pthread_self(), "outrider-worker");
  set_float_mode(kFlushToZero);
  std::uint32_t seen = 0;
  while (true) {
    if (!spin_until([&] { return epoch_.load(std::memory_order_acquire) != seen; })) {
      ++sleepers_;
      epoch_.wait(seen);
      --sleepers_;
    }
    seen = epoch_;
    if (stopping_) return;
    work(thread);
  }
}

// Looking at every other run costs a cache miss each. So tasks are reported before that, and it ends with the job.
void ThreadPool::work(int thread) {
  for (int offset = 0; offset < threads(); ++offset) {
    std::atomic<std::uint64_t>& bounds = runs_[(thread + offset) % threads()].bounds;
    int done = 0;
    for (int index = 0; (index = claim(bounds, offset == 0)) >= 0; ++done) {
      try {
        invoke_(task_, index, thread);
      } catch (...) {
        const std::scoped_lock lock(failure_mutex_);
        if (!failure_) failure_ = std::current_exception();
      }
    }
    const int left = done > 0 ? unfinished_ -= done : unfinished_.load(std::memory_order_relaxed);
    if (left > 0) continue;
    if (done > 0 && sleepers_ > 0) unfinished_.notify_one();
    return;
  }
}

}  // namespace outrider
