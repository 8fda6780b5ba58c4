#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <functional>
#include <optional>
#include <string_view>

namespace outrider::grammar {

// The CPU time, memory and stack that work on a grammar may take on this thread while the budget lives. Loops call
// `check`.
class Budget {
 public:
  enum class Excess : std::uint8_t { kNone, kTime, kMemory, kStack };

  static constexpr std::int64_t kMostBytes = std::int64_t{1} << 30;

  explicit Budget(double seconds);
  ~Budget() { current_ = nullptr; }
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  // Throws std::bad_alloc if this thread has a budget, and that is spent.
  static void check();
  // Throws std::logic_error if this thread has none.
  static Budget& current();
  // For work that is also done outside any budget: it then gets one, and running out is an Error that names `what`.
  static void at_most(double seconds, std::string_view what, const std::function<void()>& work);

  // For work that another process did. An excess ends ours too, as in `check`.
  void charge(double seconds, Excess excess = Excess::kNone);

  // Why the work was ended, if it was.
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
