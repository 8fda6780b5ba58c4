#pragma once

#include <emulator/hooks.h>
#include <emulator/launch.h>

#include <array>
#include <boost/context/detail/fcontext.hpp>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "runtime/failure.h"
#include "runtime/settings.h"

namespace emulator {

inline constexpr unsigned kMostThreads = 1024;

struct Launch {
  BoundKernel kernel;
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes;
};

// One lane's part in an operation of several lanes. The last to arrive performs it for all.
struct WarpCall {
  using Lanes = std::array<WarpCall*, warpSize>;

  void (*perform)(const Lanes& lanes, unsigned mask);
  unsigned mask;
  Site site;
};

struct AsyncCopy {
  std::byte* to;
  std::array<std::byte, 16> data;
  std::size_t bytes;
  std::size_t group;
  Site site;
};

// Runs a kernel's blocks one after another, and a block's threads as fibers. A thread runs until it must wait, and
// a warp until all of its threads must, so that a missing barrier has the worst effect that it can have.
class Block {
 public:
  struct Thread {
    boost::context::detail::fcontext_t context = nullptr;  // Null until the thread has started.
    uint3 index{};
    std::vector<AsyncCopy> copies;
    std::size_t committed_groups = 0;
    bool has_published = true;  // Whether a proxy fence has followed its last copy.
  };

  explicit Block(const Settings& settings);

  // The one that this thread is running, if any.
  static Block* running() { return running_; }

  // Returns the fault that stopped the kernel, if there was one.
  std::optional<Failure> run(const Launch& launch);

  // The rest is for the kernel's threads.
  const Settings& settings() const { return settings_; }
  Thread& thread() { return threads_[current_]; }
  std::span<std::byte> shared_memory() const { return shared_; }
  int barrier(bool predicate, Site site);
  void join(WarpCall& call);
  // Abandons the kernel. A signal handler may call it.
  [[noreturn]] void fault(cudaError_t code, std::string_view what, std::optional<Site> site = std::nullopt);

 private:
  struct Warp {
    unsigned present = 0;  // Masks of lanes.
    unsigned ready = 0;
    unsigned waiting = 0;
    WarpCall::Lanes calls{};
  };

  struct Barrier {
    Site site{};
    unsigned arrived = 0;
    int votes = 0;
  };

  struct Unmap {
    void operator()(std::byte* mapping) const;
  };

  static void enter_fiber(boost::context::detail::transfer_t from);
  void run_block();
  void wake_all();
  unsigned pick(unsigned candidates, int rotation) const;
  void choose_thread();
  void suspend();
  void switch_from(boost::context::detail::fcontext_t& saved);
  void finish_thread();
  [[noreturn]] void report_deadlock();
  [[noreturn]] void leave();
  std::byte* take_stack();

  [[gnu::tls_model("initial-exec")]] static inline thread_local Block* running_ = nullptr;

  const Settings& settings_;
  std::mt19937 random_;
  std::unique_ptr<std::byte, Unmap> mapping_;  // Shared memory and the stacks, between unmapped pages.
  unsigned stacks_made_ = 0;
  unsigned stacks_taken_ = 0;

  const Launch* launch_ = nullptr;
  boost::context::detail::fcontext_t launcher_ = nullptr;
  std::optional<Failure> fault_;
  std::span<std::byte> shared_;
  std::vector<Thread> threads_;
  std::array<Warp, kMostThreads / warpSize> warps_;
  unsigned ready_warps_ = 0;
  unsigned current_warp_ = 0;
  unsigned current_ = 0;
  unsigned finished_ = 0;
  Barrier barrier_;
  int last_votes_ = 0;

  int lane_rotation_ = 0;
  int warp_rotation_ = 0;
  bool is_descending_ = false;
};

}  // namespace emulator
