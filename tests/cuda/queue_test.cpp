// How queues start their work: alone, and as ranks that must agree. The emulated NCCL faults if they do not.
#include "device/cuda/queue.h"

#include <gtest/gtest.h>

#include <barrier>
#include <chrono>
#include <thread>

#include "cuda/emulator/tests/fixture.h"
#include "device/cuda/nccl_link.h"
#include "parallel/thread_link.h"

namespace outrider::cuda {
namespace {

emulator::Counts counts() {
  const std::scoped_lock lock(emulator::Driver::get().mutex);
  return emulator::Driver::get().counts;
}

struct AddArgs {
  int* total;
  const int* term;
  std::int64_t shape;  // Tells otherwise equal launches apart.
};

void add_kernel(AddArgs args) { *args.total += *args.term; }

Launch add(const AddArgs& args) { return {&add_kernel, dim3(1), 1, 0, args}; }

// As a library's call that does nothing.
Launch call(std::int64_t shape) {
  return {[](const Launch& /*launch*/, cudaStream_t /*stream*/) { return cudaSuccess; }, shape};
}

Launch call_that_cannot_be_captured() {
  return {[](const Launch& /*launch*/, cudaStream_t stream) {
            cudaStreamCaptureStatus status{};
            cudaStreamIsCapturing(stream, &status);
            return status == cudaStreamCaptureStatusNone ? cudaSuccess : cudaErrorStreamCaptureUnsupported;
          },
          0};
}

// Whether the driver gets so many graphs without any call of this thread's.
bool comes_to_launch(std::uint64_t graphs) {
  for (const Stopwatch stopwatch; counts().graph_launches < graphs && stopwatch.seconds() < 60;)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return counts().graph_launches == graphs;
}

// Spoils the first exchange, by which ranks find out that they share a process.
class LinkOfProcesses final : public Link {
 public:
  explicit LinkOfProcesses(Link& threads) : threads_(threads) {}

  int rank() const override { return threads_.rank(); }
  int ranks() const override { return threads_.ranks(); }
  void exchange(std::span<const Transfer> transfers) override {
    threads_.exchange(transfers);
    if (std::exchange(is_first_, false)) transfers[1 - rank()].incoming.front() ^= std::byte{1};
  }

 private:
  Link& threads_;
  bool is_first_ = true;
};

// One of two ranks. Each has a number, which starts as its rank plus one. One thread uses it, so it takes no turns.
class Member {
 public:
  explicit Member(Link& host)
      : rank(host.rank()), queue(std::make_shared<Queue>(std::make_shared<Heap>(rank), GpuTraits{}, true)) {
    numbers_ = queue->allocate_copy(std::array{rank + 1, 0});
    link_ = connect_by_nccl(queue, host);
  }

  // Both numbers become their sum.
  void sum(std::int64_t shape = 0) const {
    int* own = pointer_to<int>(numbers_);
    const Link::Transfer transfer{std::as_bytes(std::span(own, 1)), std::as_writable_bytes(std::span(own + 1, 1))};
    link_->exchange(std::array{transfer, transfer});
    queue->push(add({own, own + 1, shape}));
  }

  template <typename Work>
  std::shared_ptr<Fence> record(const Work& work) const {
    queue->begin_pass(true);
    work();
    return queue->end_pass();
  }

  // As in decoding, it waits for the first of two passes, and so leaves the GPU busy.
  void step() const {
    const std::shared_ptr<Fence> first = record([&] { sum(1); });
    record([&] { sum(2); });
    queue->wait_for(*first);
  }

  int number() const {
    int number = 0;
    queue->read({numbers_.get(), sizeof number}, &number);
    return number;
  }

  int rank;
  std::shared_ptr<Queue> queue;

 private:
  Memory numbers_;
  std::unique_ptr<Link> link_;
};

class Queues : public Emulator {
 protected:
  // Returns the counts of what `work` did.
  template <typename Work>
  emulator::Counts on_two_ranks(const Work& work, bool as_processes = false) {
    setenv("OUTRIDER_NCCL_LIBRARY", EMULATED_NCCL, 1);
    unsetenv("CUDA_VISIBLE_DEVICES");
    restart_with("OUTRIDER_EMULATED_GPUS", "2");
    std::barrier connected(2, []() noexcept {
      const std::scoped_lock lock(emulator::Driver::get().mutex);
      emulator::Driver::get().counts = {};
    });
    const std::vector<std::unique_ptr<Link>> hosts = parallel::link_threads(2);
    const auto run = [&](int rank) {
      LinkOfProcesses apart(*hosts[rank]);
      const Member member(as_processes ? apart : *hosts[rank]);
      connected.arrive_and_wait();
      work(member);
    };
    std::thread other(run, 1);
    run(0);
    other.join();
    EXPECT_TRUE(as_processes || counts().risked_deadlocks == 0);
    return counts();
  }
};

TEST_F(Queues, APassIsOneGraphWithItsExchanges) {
  const emulator::Counts counts = on_two_ranks([](const Member& member) {
    for (int pass = 0; pass < 3; ++pass) {
      member.record([&] {
        member.sum();
        member.sum();
      });
    }
    EXPECT_EQ(member.number(), 3 << 5);
  });
  EXPECT_EQ(counts.graph_captures, 2U);
  EXPECT_EQ(counts.graph_launches, 6U);
  EXPECT_EQ(counts.launches, 0U);
}

TEST_F(Queues, ARankWhoseLaunchesRecurRecordsAgainWithOneWhoseLaunchesDoNot) {
  const emulator::Counts counts = on_two_ranks([](const Member& member) {
    for (const int shape : {1, 2, 1, 2}) member.record([&] { member.sum(member.rank == 0 ? shape : 0); });
    EXPECT_EQ(member.number(), 3 << 3);
  });
  EXPECT_EQ(counts.graph_captures, 4U);
  EXPECT_EQ(counts.graph_launches, 8U);
}

TEST_F(Queues, AGraphThatOneRankHasEvictedIsRecordedAgainByBoth) {
  const emulator::Counts counts = on_two_ranks([](const Member& member) {
    member.record([&] { member.sum(); });
    if (member.rank == 1) {
      member.record([&] {
        for (std::size_t i = 0; i < GraphCache::kMostLaunches; ++i) member.queue->push(call(0));
      });
    }
    member.record([&] { member.sum(); });
    EXPECT_EQ(member.number(), 6);
  });
  EXPECT_EQ(counts.graph_captures, 5U);
}

TEST_F(Queues, NoRankUsesAGraphForAPassInWhichOneHadToWait) {
  const emulator::Counts counts = on_two_ranks([](const Member& member) {
    for (const bool waits : {false, true, false}) {
      member.record([&] {
        member.sum();
        if (waits && member.rank == 1) {
          EXPECT_EQ(member.number(), 12);
        }
        member.sum();
      });
    }
    EXPECT_EQ(member.number(), 3 << 5);
  });
  EXPECT_EQ(counts.graph_captures, 2U);
  EXPECT_EQ(counts.graph_launches, 4U);
}

TEST_F(Queues, NoRankUsesAGraphThatOneCannotRecord) {
  const emulator::Counts counts = on_two_ranks([](const Member& member) {
    for (int pass = 0; pass < 5; ++pass) {
      member.record([&] {
        if (member.rank == 1) member.queue->push(call_that_cannot_be_captured());
        member.sum();
      });
    }
    EXPECT_EQ(member.number(), 3 << 4);
  });
  EXPECT_EQ(counts.graph_captures, 6U) << "Both stop trying after three failures";
  EXPECT_EQ(counts.graph_launches, 0U);
}

TEST_F(Queues, AStepIsOneGraphOnEachRank) {
  constexpr int kSteps = 8;
  restart_with("OUTRIDER_EMULATED_BUSY_MICROSECONDS", "1000000000");
  for (const bool as_processes : {false, true}) {
    std::barrier both(2);
    const emulator::Counts counts = on_two_ranks(
        [&](const Member& member) {
          member.record([&] { member.sum(2); });
          for (int step = 0; step < kSteps; ++step) {
            const std::shared_ptr<Fence> first = member.record([&] { member.sum(1); });
            member.record([&] { member.sum(2); });
            // A rank that falls behind would rightly start its passes apart.
            both.arrive_and_wait();
            member.queue->flush();
            both.arrive_and_wait();
            member.queue->wait_for(*first);
          }
          EXPECT_EQ(member.number(), 3 << 2 * kSteps);
        },
        as_processes);
    EXPECT_EQ(counts.graph_launches, 2U * (1 + kSteps + StepGraphs::kTimesBeforeBuilding));
    EXPECT_EQ(counts.graphs_built, 2U);
    EXPECT_EQ(counts.launches, 0U);
  }
}

// Threads are called to start theirs. A process does so once its GPU has nothing else to do.
TEST_F(Queues, ARankMayWaitForPassesThatAnAbsentOneHolds) {
  for (const bool as_processes : {false, true}) {
    restart_with("OUTRIDER_EMULATED_BUSY_MICROSECONDS", as_processes ? "50000" : "1000000000");
    std::barrier both(2);
    on_two_ranks(
        [&](const Member& member) {
          for (int pass = 0; pass < 3; ++pass) member.record([&] { member.sum(); });
          if (member.rank == 1) {
            EXPECT_EQ(member.number(), 12);
          }
          both.arrive_and_wait();
        },
        as_processes);
  }
}

TEST_F(Queues, RanksAgreeHoweverTheirGpusFallIdle) {
  for (const char* busy : {"0", "20", "100", "300"}) {
    restart_with("OUTRIDER_EMULATED_BUSY_MICROSECONDS", busy);
    on_two_ranks([](const Member& member) {
      for (int step = 0; step < 12; ++step) {
        member.step();
        if (step % 4 == member.rank) member.queue->allocate_zeros(std::size_t{1024} << step % 8);
      }
      EXPECT_EQ(member.number(), 3 << 23);
    });
  }
}

// An emulated GPU works only while somebody waits for it, so the rest is what the driver holds.
TEST_F(Queues, TheDriverHoldsABoundedBacklogAcrossPassesAndIsNeverDrained) {
  on_two_ranks([](const Member& member) {
    const Memory zero = member.queue->allocate_zeros(sizeof(int));
    for (int pass = 0; pass < 16; ++pass) {
      member.queue->begin_pass(false);
      for (int i = 0; i < 100; ++i) member.queue->push(add({pointer_to<int>(zero), pointer_to<int>(zero), 0}));
      member.queue->end_pass();
      emulator::Driver& driver = emulator::Driver::get();
      const std::scoped_lock lock(driver.mutex);
      const std::size_t held = driver.stream(member.queue->stream()).queue.size();
      EXPECT_LE(held, Backlog::kMostLaunches + 32);
      EXPECT_GE(held, 100U);
    }
  });
}

TEST_F(Queues, AFaultOnOneGpuEndsAnotherRanksWaitInCudaFree) {
  std::barrier both(2);
  on_two_ranks([&](const Member& member) {
    void* block = nullptr;
    ASSERT_EQ(cudaMalloc(&block, 1), cudaSuccess);
    member.record([&] { member.sum(); });
    both.arrive_and_wait();
    if (member.rank == 0) {
      std::unique_lock lock(emulator::Driver::get().mutex);
      emulator::Driver::get().gpus[1].fault = cudaErrorLaunchFailure;
      lock.unlock();
      const StallingCall stalling;
      cudaFree(block);
    }
    // Rank 1's own thread waits here, as it would for a command, and does not notice its fault.
    both.arrive_and_wait();
    EXPECT_THROW(member.number(), DeviceLost);
  });
}

// Each pass adds a staged number to a total, and reads that back.
TEST_F(Queues, ThePassesBetweenTwoWaitsBecomeOneGraphWithNewCopiesAndEvents) {
  constexpr int kSteps = 6;
  Queue queue(std::make_shared<Heap>(0), GpuTraits{}, true);
  const Memory total = queue.allocate_zeros(sizeof(int));
  const auto pass = [&](int term, std::int64_t shape) {
    queue.begin_pass(true);
    queue.push(add({pointer_to<int>(total), queue.stage(std::array{term}), shape}));
    Memory landing = queue.read_later(total.get(), sizeof(int));
    return std::pair(std::move(landing), queue.end_pass());
  };
  pass(0, 1);
  EXPECT_EQ(counts().graph_launches, 1U) << "An idle GPU is given work at once";
  for (int step = 1; step <= kSteps; ++step) {
    const emulator::Counts before = counts();
    const auto [landing, fence] = pass(step, 0);
    pass(100, 1);
    EXPECT_EQ(counts().graph_launches, before.graph_launches);
    queue.wait_for(*fence);
    EXPECT_EQ(counts().graph_launches - before.graph_launches, step > StepGraphs::kTimesBeforeBuilding ? 1U : 2U);
    EXPECT_EQ(counts().kernels, 2U * step) << "The last pass is not waited for";
    EXPECT_EQ(*pointer_to<int>(landing), step * (step + 1) / 2 + 100 * (step - 1));
    EXPECT_NEAR(fence->seconds.value_or(0), 1e-5, 1e-9);
  }
  EXPECT_EQ(counts().graph_captures, 2U);
  EXPECT_EQ(counts().graphs_built, 1U);
}

TEST_F(Queues, HeldPassesStartOnceTheGpuIsIdleWhateverTheHostDoes) {
  restart_with("OUTRIDER_EMULATED_BUSY_MICROSECONDS", "1000000000");
  Queue queue(std::make_shared<Heap>(0), GpuTraits{}, true);
  const Memory zero = queue.allocate_zeros(sizeof(int));
  for (int pass = 0; pass < 3; ++pass) {
    queue.begin_pass(true);
    queue.push(add({pointer_to<int>(zero), pointer_to<int>(zero), 0}));
    queue.end_pass();
  }
  EXPECT_EQ(counts().graph_launches, 1U);
  cudaStreamSynchronize(queue.stream());
  EXPECT_TRUE(comes_to_launch(3));
}

TEST_F(Queues, TheFirstPassesCanBeJoinedOnAGpuThatIsNeverBusy) {
  for (const int held : {0, 12}) {
    restart_with("OUTRIDER_EMULATED_BUSY_MICROSECONDS", "0");
    Queue queue(std::make_shared<Heap>(0), GpuTraits{}, true);
    const Memory zero = queue.allocate_zeros(sizeof(int));
    queue.hold_anyway(held);
    for (int pass = 0; pass < 12; ++pass) {
      queue.begin_pass(true);
      queue.push(add({pointer_to<int>(zero), pointer_to<int>(zero), 0}));
      if (const std::shared_ptr<Fence> fence = queue.end_pass(); pass % 2 == 1) queue.wait_for(*fence);
    }
    EXPECT_EQ(counts().graphs_built, held > 0 ? 1U : 0U);
  }
}

TEST_F(Queues, OnlyAShortPassOfKernelsTakesAnothersPlaceInAStepsGraph) {
  constexpr int kShort = StepGraphs::kMostReplacedLaunches;
  for (const auto& [kernels, calls] : {std::pair(kShort, 0), {kShort + 1, 0}, {1, 1}}) {
    emulator::Driver::restart();
    Queue queue(std::make_shared<Heap>(0), GpuTraits{}, true);
    const Memory total = queue.allocate_zeros(sizeof(int));
    const Memory terms = queue.allocate_copy(std::array{0, 1, 2, 3, 4});
    const auto pass = [&](int term, int adds, int library_calls) {
      queue.begin_pass(true);
      for (int i = 0; i < adds; ++i) queue.push(add({pointer_to<int>(total), pointer_to<int>(terms) + term, 0}));
      for (int i = 0; i < library_calls; ++i) queue.push(call(0));
      return queue.end_pass();
    };
    pass(0, 1, 0);
    for (const int term : {1, 2, 3, 3, 4}) {
      const std::shared_ptr<Fence> fence = pass(term, kernels, calls);
      pass(0, 1, 0);
      queue.wait_for(*fence);
    }
    int sum = 0;
    queue.read({total.get(), sizeof sum}, &sum);
    EXPECT_EQ(sum, 13 * kernels);
    EXPECT_EQ(counts().children_replaced, kernels == kShort ? 2U : 0U);
    EXPECT_EQ(counts().graph_launches, kernels == kShort ? 8U : 11U);
  }
}

TEST(IntegratedMemory, IsWhatTheHostCanSpare) {
  constexpr std::int64_t kGiB = 1 << 30;
  const auto available = [](std::int64_t total, std::int64_t limit, std::int64_t free) {
    return integrated_memory(total * kGiB, {limit * kGiB, free * kGiB}).available / kGiB;
  };
  EXPECT_EQ(available(128, 128, 120), 112);
  EXPECT_EQ(available(8, 8, 6), 5);
  EXPECT_EQ(available(8, 8, 0), 0);
  EXPECT_EQ(integrated_memory(128 * kGiB, {32 * kGiB, 30 * kGiB}).limit, 32 * kGiB) << "In a container";
}

}  // namespace
}  // namespace outrider::cuda
