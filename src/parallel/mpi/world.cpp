#include "parallel/mpi/world.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <future>
#include <map>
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

// They share a tag, so a farewell never overtakes a pulse. MPI may read them until it ends.
constexpr char kPulse = 0;
constexpr char kFarewell = 1;
constexpr int kSignalTag = 0;
constexpr int kFirstLinkTag = 1;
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

using Requests = std::vector<MPI_Request>;

// Forgets them once all are done.
int test(const Library& mpi, Requests& requests, int& is_done) {
  const int code = mpi.test_all(static_cast<int>(requests.size()), requests.data(), &is_done, MPI_STATUSES_IGNORE);
  if (is_done != 0) requests.clear();
  return code;
}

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

  // Calls use(library, requests) with the unfinished transfers of `tag`.
  template <typename Use>
  void call(int tag, const Use& use) {
    call([&](const Library& mpi) { return use(mpi, transfers_[tag]); });
  }

 private:
  struct Partner {
    int rank = 0;
    int silent_pulses = 0;
    bool has_left = false;
  };

  // Calls use(library) with no other thread in MPI. After a loss MPI is left alone, with its transfers unfinished.
  template <typename Use>
  void call(const Use& use) {
    const std::scoped_lock lock(mutex_);
    if (loss_.empty()) {
      if (const int code = use(library_); code != MPI_SUCCESS) loss_ = "MPI has failed: " + describe(code);
    }
    if (!loss_.empty()) throw DeviceLost(loss_);
  }

  World() : launch_(read_launch().value_or(Launch{})) {
    // MPI aborts a process that starts it twice.
    int is_started = 0;
    library_.is_started(&is_started);
    if (is_started != 0) fail("MPI is already in use in this process, perhaps by mpi4py; leave it to the engine");
    // Looking for fast networks takes a fifth of a second, and one host needs none.
    if (launch_.local_ranks == launch_.ranks) setenv("OMPI_MCA_pml", "ob1", 0);
    for (int other = 0; other < launch_.ranks; ++other) {
      if ((other == 0) != (launch_.rank == 0)) partners_.push_back({other});
    }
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
      while (!stop.stop_requested() && !partners_.front().has_left) {
        signal(kPulse);
        listen();
      }
      // Any other rank ends by itself only when it has failed, which mpirun must notice.
      if (launch_.rank == 0 || partners_.front().has_left) finalize();
    } catch (const DeviceLost&) {  // NOLINT(bugprone-empty-catch): the links' users are told
    }
  }

  // MPI may end only when every signal has been received and no transfer is open, such as the wait for another engine.
  void finalize() {
    signal(kFarewell);
    while (!std::ranges::all_of(partners_, &Partner::has_left)) listen();
    const std::scoped_lock lock(mutex_);
    for (auto& [tag, requests] : transfers_) {
      for (MPI_Request& request : requests) library_.cancel(&request);
      int is_done = 0;
      test(library_, requests, is_done);
    }
    library_.finalize();
    // Under the lock, or its other threads would take the end for a failure.
    if (launch_.rank != 0) std::_Exit(EXIT_SUCCESS);
    loss_ = "MPI has ended, as the process is exiting";  // An engine in a global variable is destroyed after this.
  }

  void signal(const char& value) {
    for (const Partner& partner : partners_) {
      MPI_Request request = nullptr;
      call([&](const Library& mpi) {
        return mpi.start_sending(&value, 1, mpi.byte, partner.rank, kSignalTag, mpi.world, &request);
      });
      call([&](const Library& mpi) { return mpi.free_request(&request); });
    }
  }

  // Lasts for one pulse.
  void listen() {
    std::this_thread::sleep_for(kPulseInterval);
    const int limit = warned_pulses > 0 && --warned_pulses > 0 ? kMostSilentPulsesAfterWarning : kMostSilentPulses;
    for (Partner& partner : partners_) {
      ++partner.silent_pulses;
      take_signals(partner);
      if (partner.has_left || partner.silent_pulses <= limit) continue;
      const std::scoped_lock lock(mutex_);
      loss_ = fmt::format("rank {} has stopped answering", partner.rank);
    }
  }

  void take_signals(Partner& partner) {
    // A probe that finds nothing only then reads the network, so it takes two to be sure.
    for (int misses = 0; misses < 2;) {
      int is_there = 0;
      call([&](const Library& mpi) {
        return mpi.probe(partner.rank, kSignalTag, mpi.world, &is_there, MPI_STATUS_IGNORE);
      });
      misses += is_there == 0 ? 1 : 0;
      if (is_there == 0) continue;
      char value = kPulse;
      call([&](const Library& mpi) {
        return mpi.receive(&value, 1, mpi.byte, partner.rank, kSignalTag, mpi.world, MPI_STATUS_IGNORE);
      });
      partner.silent_pulses = 0;
      partner.has_left = value == kFarewell;
    }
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
  std::map<int, Requests> transfers_;  // By tag.
  std::vector<Partner> partners_;      // The thread's own.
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
    world_.call(tag_, [&](const Library& mpi, Requests& requests) {
      return (mpi.*function)(&bytes[done], count, mpi.byte, other, tag_, mpi.world, &requests.emplace_back());
    });
    return count;
  }

  // MPI's own waiting spins for ever. Naps that grow with the wait add little to it, and leave an idle rank idle.
  void wait(Clock::duration polling) {
    const Clock::time_point began = Clock::now();
    for (int is_done = 0;;) {
      world_.call(tag_, [&](const Library& mpi, Requests& requests) { return test(mpi, requests, is_done); });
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
};

}  // namespace

std::vector<std::unique_ptr<Link>> open_links(int first, int count) {
  if (first == 0 && World::get().launch().rank == 0 && open_link_count > 0)
    fail("under mpirun there can be only one engine at a time; destroy the other first");
  std::vector<std::unique_ptr<Link>> links;
  links.reserve(count);
  for (int index = 0; index < count; ++index) links.push_back(std::make_unique<MpiLink>(kFirstLinkTag + first + index));
  return links;
}

}  // namespace outrider::parallel::mpi
