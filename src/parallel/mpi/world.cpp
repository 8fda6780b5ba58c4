#include "parallel/mpi/world.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/spin.h"
#include "device/device.h"
#include "parallel/mpi/launch.h"
#include "parallel/mpi/library.h"

namespace outrider::parallel::mpi {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kPulseTag = 0;
constexpr int kFarewellTag = 1;
constexpr int kFirstLinkTag = 2;
constexpr auto kPulseInterval = 100ms;
// Counted in pulses rather than time, so that a job which was suspended as a whole loses nobody.
constexpr int kMostSilentPulses = 60;
// When a rank dies, mpirun sends the others SIGCONT, and kills them a second later. Clients should hear before that.
constexpr int kMostSilentPulsesAfterWarning = 3;
constexpr int kWarnedPulses = 30;

// Pulses queue behind a message, so a long transfer goes a piece at a time.
constexpr std::size_t kLargestMessage = std::size_t{1} << 20;
constexpr auto kLongestNap = 10ms;
constexpr auto kPollingPerByte = 20ns;  // A transfer advances only while both ends poll.

std::atomic<int> warned_pulses = 0;
std::atomic<int> open_link_count = 0;

// MPI itself, and the pulses that the first rank exchanges with each other one.
class World {
 public:
  // It is never destroyed, because an engine may outlive main.
  static World& get() {
    static World* const world = [] {
      auto* made = new World;
      std::atexit([] { get().thread_ = {}; });
      return made;
    }();
    return *world;
  }

  const Launch& launch() const { return launch_; }

  // Calls use(library) with no other thread in MPI. After a loss MPI is left alone, with its transfers unfinished.
  template <typename Use>
  void call(const Use& use) {
    const std::scoped_lock lock(mutex_);
    if (loss_.empty()) {
      if (const int code = use(library_); code != MPI_SUCCESS) loss_ = "MPI has failed: " + describe(code);
    }
    if (!loss_.empty()) throw DeviceLost(loss_);
  }

 private:
  World() : launch_(read_launch().value_or(Launch{})) {
    std::promise<void> starting;
    std::future<void> started = starting.get_future();
    thread_ = std::jthread(
        [this, starting = std::move(starting)](const std::stop_token& stop) mutable { live(starting, stop); });
    started.get();
  }

  // MPI must end on the thread that started it.
  void live(std::promise<void>& starting, const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "outrider-mpi");
    int support = 0;
    library_.init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &support);
    if (support < MPI_THREAD_SERIALIZED)
      return starting.set_exception(std::make_exception_ptr(Error("this MPI has no threads; install Open MPI 4")));
    library_.set_error_handler(library_.world, library_.errors_return);
    std::signal(SIGCONT, [](int) { warned_pulses = kWarnedPulses; });
    starting.set_value();
    try {
      for (std::vector<int> silences(launch_.ranks); !stop.stop_requested(); pulse(silences)) {
        std::this_thread::sleep_for(kPulseInterval);
        if (launch_.rank == 0 || !take_signals(0, kFarewellTag)) continue;
        finalize();
        std::_Exit(EXIT_SUCCESS);
      }
      // Any other rank ends by itself only when it has failed, which mpirun must notice.
      if (launch_.rank != 0) return;
      for (int other = 1; other < launch_.ranks; ++other) signal(other, kFarewellTag);
      finalize();
    } catch (const DeviceLost&) {  // NOLINT(bugprone-empty-catch): the links' users are told
    }
  }

  // The lock is kept, so that other threads stay out of MPI for the moment that the process has left.
  void finalize() {
    mutex_.lock();
    library_.finalize();
  }

  void pulse(std::vector<int>& silences) {
    const int limit = warned_pulses > 0 && --warned_pulses > 0 ? kMostSilentPulsesAfterWarning : kMostSilentPulses;
    for (int other = 0; other < launch_.ranks; ++other) {
      if ((other == 0) == (launch_.rank == 0)) continue;
      signal(other, kPulseTag);
      silences[other] = take_signals(other, kPulseTag) ? 0 : silences[other] + 1;
      if (silences[other] <= limit) continue;
      const std::scoped_lock lock(mutex_);
      loss_ = fmt::format("rank {} has stopped answering", other);
    }
  }

  void signal(int other, int tag) {
    MPI_Request request = nullptr;
    call([&](const Library& mpi) { return mpi.start_sending(nullptr, 0, mpi.byte, other, tag, mpi.world, &request); });
    call([&](const Library& mpi) { return mpi.free_request(&request); });
  }

  // Returns whether any has come.
  bool take_signals(int other, int tag) {
    bool has_come = false;
    // A probe that finds nothing only then reads the network, so it takes two to be sure.
    for (int misses = 0; misses < 2;) {
      int is_there = 0;
      call([&](const Library& mpi) { return mpi.probe(other, tag, mpi.world, &is_there, MPI_STATUS_IGNORE); });
      misses += is_there == 0 ? 1 : 0;
      if (is_there == 0) continue;
      call([&](const Library& mpi) {
        return mpi.receive(nullptr, 0, mpi.byte, other, tag, mpi.world, MPI_STATUS_IGNORE);
      });
      has_come = true;
    }
    return has_come;
  }

  std::string describe(int code) const {
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    library_.error_string(code, text.data(), &length);
    return text.data();
  }

  const Launch launch_;
  const Library library_;
  std::mutex mutex_;
  std::string loss_;
  std::jthread thread_;
};

class MpiLink final : public Link {
 public:
  explicit MpiLink(int tag) : tag_(tag) { ++open_link_count; }
  ~MpiLink() override { --open_link_count; }

  int rank() const override { return world_.launch().rank; }
  int ranks() const override { return world_.launch().ranks; }

  void exchange(std::span<const Transfer> transfers) override {
    for (std::size_t done = 0;; done += kLargestMessage) {
      requests_.clear();
      std::size_t bytes = 0;
      for (int other = 0; other < ranks(); ++other) {
        if (other == rank()) continue;
        bytes += start(&Library::start_receiving, transfers[other].incoming, done, other);
        bytes += start(&Library::start_sending, transfers[other].outgoing, done, other);
      }
      wait(kSpinTime + static_cast<std::int64_t>(bytes) * kPollingPerByte);
      if (bytes < kLargestMessage) return;
    }
  }

 private:
  // Returns the size of the piece.
  template <typename Function, typename Byte>
  int start(Function Library::* function, std::span<Byte> bytes, std::size_t done, int other) {
    if (done >= bytes.size()) return 0;
    const auto count = static_cast<int>(std::min(kLargestMessage, bytes.size() - done));
    world_.call([&](const Library& mpi) {
      return (mpi.*function)(&bytes[done], count, mpi.byte, other, tag_, mpi.world, &requests_.emplace_back());
    });
    return count;
  }

  // MPI's own waiting spins for ever. Naps that grow with the wait add little to it, and leave an idle rank idle.
  void wait(Clock::duration polling) {
    const Clock::time_point began = Clock::now();
    for (int is_done = 0;;) {
      world_.call([&](const Library& mpi) {
        return mpi.test_all(static_cast<int>(requests_.size()), requests_.data(), &is_done, MPI_STATUSES_IGNORE);
      });
      if (is_done != 0) return;
      if (const Clock::duration waited = Clock::now() - began; waited < polling) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::min<Clock::duration>(waited / 16, kLongestNap));
      }
    }
  }

  World& world_ = World::get();
  int tag_;
  std::vector<MPI_Request> requests_;
};

}  // namespace

std::vector<std::unique_ptr<Link>> open_links(int count) {
  if (open_link_count > 0) fail("under mpirun there can be only one engine at a time; destroy the other first");
  std::vector<std::unique_ptr<Link>> links;
  links.reserve(count);
  for (int index = 0; index < count; ++index) links.push_back(std::make_unique<MpiLink>(kFirstLinkTag + index));
  return links;
}

}  // namespace outrider::parallel::mpi
