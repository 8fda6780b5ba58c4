#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <functional>
#include <optional>
#include <string_view>

namespace outrider::grammar {

// The CPU time, memory and stack that work on a grammar may take on this thread while the budget lives. Our loops call
// `check`. XGrammar has no way to be interrupted, but it survives a failed allocation, so the build sends its
// allocations here.
class Budget {
 public:
  enum class Excess : std::uint8_t { kNone, kTime, kMemory, kStack };

  static constexpr std::int64_t kMostBytes = std::int64_t{1} << 30;

  explicit Budget(double seconds);
  ~Budget() { current_ = nullptr; }
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  // Throws std::bad_alloc if this thread has a budget, and that is spent.
  static void before_allocating(std::size_t bytes);
  static void check() { before_allocating(0); }
  // For work that is also done outside any budget: it then gets one, and running out is an Error that names `what`.
  static void at_most(double seconds, std::string_view what, const std::function<void()>& work);

  // Why an allocation was made to fail, if one was.
  Excess excess() const { return excess_; }
  double seconds_left() const;

 private:
  // Each can overstate what the work holds, but for different reasons.
  struct Memory {
    std::int64_t touched_by_thread;
    std::int64_t held_by_process;
  };

  static Memory memory_now();
  Excess measure();

  static inline thread_local Budget* current_ = nullptr;

  std::uintptr_t stack_limit_;
  double deadline_;
  timespec last_look_;
  std::optional<Memory> at_first_look_;  // Most work ends before it.
  Excess excess_ = Excess::kNone;
};

}  // namespace outrider::grammar
