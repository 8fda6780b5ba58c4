#include "grammar/budget.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <exception>
#include <fstream>
#include <new>
#include <stdexcept>
#include <utility>

#include "base/error.h"

namespace outrider::grammar {
namespace {

// Enough for what is called between two checks, and for throwing.
constexpr std::size_t kStackReserve = std::size_t{512} << 10;

// The stack grows down towards it.
std::uintptr_t stack_limit() {
  static thread_local const std::uintptr_t kLimit = [] {
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0) return std::uintptr_t{0};
    void* end = nullptr;
    std::size_t size = 0;
    pthread_attr_getstack(&attributes, &end, &size);
    pthread_attr_destroy(&attributes);
    return reinterpret_cast<std::uintptr_t>(end) + std::min(kStackReserve, size / 4);
  }();
  return kLimit;
}

double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

// It needs no system call, and moves every few milliseconds.
timespec coarse_time() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time;
}

}  // namespace

Budget::Budget(double seconds)
    : stack_limit_(stack_limit()), deadline_(thread_seconds() + seconds), last_look_(coarse_time()) {
  current_ = this;
}

double Budget::seconds_left() const { return deadline_ - thread_seconds(); }

void Budget::check() {
  if (current_ == nullptr) return;
  Budget& budget = *current_;
  const bool is_deep = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) < budget.stack_limit_;
  const timespec now = coarse_time();
  if (!is_deep && now.tv_nsec == std::exchange(budget.last_look_, now).tv_nsec) return;
  budget.charge(0, is_deep ? Excess::kStack : budget.measure());
}

Budget& Budget::current() {
  if (current_ == nullptr) throw std::logic_error("work on a grammar needs a budget");
  return *current_;
}

void Budget::charge(double seconds, Excess excess) {
  deadline_ -= seconds;
  if (excess_ == Excess::kNone) excess_ = excess;
  if (excess_ != Excess::kNone) throw std::bad_alloc();
}

void Budget::at_most(double seconds, std::string_view what, const std::function<void()>& work) {
  if (current_ != nullptr) return work();
  const Budget budget(seconds);
  try {
    work();
  } catch (const std::exception&) {
    if (budget.excess() == Excess::kNone) throw;
    if (budget.excess() == Excess::kStack) fail("{} fails because it nests too deeply", what);
    fail("{} takes more than {} s or {} GiB of memory", what, seconds, kMostBytes >> 30);
  }
}

Budget::Memory Budget::memory_now() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  std::int64_t mapped = 0;
  std::int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  return {usage.ru_minflt * page, resident * page};
}

Budget::Excess Budget::measure() {
  if (seconds_left() < 0) return Excess::kTime;
  const Memory now = memory_now();
  const Memory before = at_first_look_.value_or(now);
  at_first_look_ = before;
  const bool is_large = now.touched_by_thread - before.touched_by_thread > kMostBytes &&
                        now.held_by_process - before.held_by_process > kMostBytes;
  return is_large ? Excess::kMemory : Excess::kNone;
}

}  // namespace outrider::grammar
