#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <optional>

namespace outrider::grammar {

// The CPU time and memory that XGrammar may take on this thread while the budget lives. It has no way to be
// interrupted, but it survives a failed allocation. So the build sends its allocations here, where they fail once the
// budget is spent.
class Budget {
 public:
  enum class Excess : std::uint8_t { kNone, kTime, kMemory };

  static constexpr std::int64_t kMostBytes = std::int64_t{1} << 30;

  explicit Budget(double seconds);
  ~Budget() { current_ = nullptr; }
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  // Throws std::bad_alloc if this thread has a budget, and that is spent.
  static void before_allocating(std::size_t bytes);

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

  double deadline_;
  timespec last_look_;
  std::optional<Memory> at_first_look_;  // Most work ends before it.
  Excess excess_ = Excess::kNone;
};

}  // namespace outrider::grammar
