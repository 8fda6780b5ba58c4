#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

namespace outrider::jinja {

// A template may come from a request, so everything that it can grow is bounded.
inline constexpr std::size_t kMaxSourceBytes = std::size_t{1} << 20;
inline constexpr int kMaxNesting = 100;  // Of blocks and brackets.
inline constexpr int kMaxExpressionHeight = 500;
inline constexpr int kMaxValueDepth = 1000;
inline constexpr int kMaxRecursion = 2000;
inline constexpr std::size_t kMaxSteps = 100'000'000;
inline constexpr std::size_t kMaxMemoryBytes = std::size_t{256} << 20;

// What one render may still spend. While it lives, it meters all work on values that its thread does; work outside a
// render is free.
class Budget {
 public:
  // One that is made while another lives gets no more steps than that has left.
  explicit Budget(std::size_t steps = kMaxSteps)
      : outer_(std::exchange(current_, this)),
        steps_left_(outer_ != nullptr ? std::min(steps, outer_->steps_left_) : steps) {}
  ~Budget() { current_ = outer_; }
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  // A step is about the work of evaluating one node.
  static void spend(std::size_t steps = 1);
  // For copying, comparing or searching.
  static void spend_on_bytes(std::size_t bytes) { spend(bytes / kBytesPerStep); }
  // Throws unless `count` things of `size` bytes would fit. To be called before allocating what a template sizes.
  static void check_room(std::size_t count, std::size_t size = 1);

  // One level of recursion.
  class Level {
   public:
    Level();
    ~Level();
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
  };

  // Memory that counts for as long as its owner lives. Must not outlive the budget that it was made under.
  class Lease {
   public:
    Lease() = default;
    Lease(Lease&& other) noexcept : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
    Lease& operator=(Lease&&) = delete;
    ~Lease();

    void grow(std::size_t bytes);

   private:
    Budget* budget_ = current_;
    std::size_t bytes_ = 0;
  };

 private:
  static constexpr std::size_t kBytesPerStep = 64;
  static inline thread_local Budget* current_ = nullptr;

  Budget* outer_;
  std::size_t steps_left_;
  std::size_t bytes_left_ = kMaxMemoryBytes;
  int levels_left_ = kMaxRecursion;
};

}  // namespace outrider::jinja
