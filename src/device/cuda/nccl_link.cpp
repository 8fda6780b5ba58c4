#include "device/cuda/nccl_link.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "device/cuda/driver_gate.h"
#include "device/cuda/nccl_communicator.h"
#include "device/cuda/nccl_start.h"

namespace outrider::cuda {
namespace {

// For the last transfers, which other ranks may still be waiting for.
constexpr double kClosingSeconds = 5;

// Returns every rank's value, once all have given theirs.
template <typename T>
std::vector<T> all_gather(Link& host, const T& own) {
  std::vector<T> all(host.ranks(), own);
  std::vector<Link::Transfer> transfers;
  transfers.reserve(all.size());
  for (T& value : all) {
    transfers.push_back({std::as_bytes(std::span(&own, 1)), std::as_writable_bytes(std::span(&value, 1))});
  }
  host.exchange(transfers);
  return all;
}

// Process ids would not do, as they recur across hosts and containers.
bool share_a_process(Link& host) {
  static const std::array<unsigned, 2> kProcess{std::random_device()(), std::random_device()()};
  return std::ranges::count(all_gather(host, kProcess), kProcess) == host.ranks();
}

class NcclLink final : public Link, public Peers {
 public:
  NcclLink(std::shared_ptr<Queue> queue, std::unique_ptr<NcclCommunicator> communicator, Link& host, bool in_process)
      : queue_(std::move(queue)), communicator_(std::move(communicator)), host_(host), in_process_(in_process) {
    const auto turn = queue_->take_turn();
    queue_->connect(*this);
    queue_->set_watchdog(watchdog_);
  }

  ~NcclLink() override {
    patience_ = kClosingSeconds;
    try {
      queue_->disconnect();
    } catch (const Error& error) {
      communicator_->give_up(error.what());
      log::debug("closing NCCL: {}", error.what());
    }
  }

  int rank() const override { return host_.rank(); }
  int ranks() const override { return host_.ranks(); }

  void exchange(std::span<const Transfer> transfers) override {
    const auto turn = queue_->take_turn();
    if (queue_->is_recording()) transfers = keep(transfers);
    queue_->push_exchange({&call_nccl, ExchangeArgs{communicator_.get(), transfers.data(), transfers.size()}});
  }

  std::vector<std::uint64_t> gather(std::uint64_t own) override {
    communicator_->check();
    return all_gather(host_, own);
  }

  // The link tells of a rank that has left the step. A rank that fails in between still comes to the second meeting.
  void start_exchange(const std::function<void()>& start) override {
    start_between(
        [&] {
          if (in_process_) all_gather(host_, std::uint64_t{0});
        },
        start);
  }

  std::size_t agree_on_passes(std::size_t ready) override {
    communicator_->check();
    return in_process_ ? communicator_->barrier().arrive_and_wait(host_ranks_, ready, watchdog_) : ready;
  }

  void start_passes(const std::function<void()>& start) override {
    start_between([&] { agree_on_passes(0); }, start);
  }

  bool is_awaited() const override { return communicator_->barrier().has_waiters(); }

  [[noreturn]] void give_up(const std::string& cause) override { throw communicator_->give_up(cause); }

 private:
  struct ExchangeArgs {
    NcclCommunicator* communicator;
    const Transfer* transfers;
    std::size_t count;
  };

  static cudaError_t call_nccl(const Launch& launch, cudaStream_t stream) {
    const auto [communicator, transfers, count] = launch.arguments_as<ExchangeArgs>();
    return communicator->exchange({transfers, count}, stream) ? cudaSuccess : cudaErrorUnknown;
  }

  // No thread of the process makes a stalling call between the first rank's half and the last's.
  void start_between(const std::function<void()>& meet, const std::function<void()>& start) {
    communicator_->check();
    meet();
    const PartialExchange partial;
    try {
      start();
    } catch (const Error& error) {
      communicator_->give_up(error.what());
    }
    meet();
    communicator_->check();
  }

  // A launch has no room for the transfers, so equal ones get one address. Recorded passes have few different ones.
  std::span<const Transfer> keep(std::span<const Transfer> transfers) {
    const std::string bytes(reinterpret_cast<const char*>(transfers.data()), transfers.size_bytes());
    return recorded_.try_emplace(bytes, transfers.begin(), transfers.end()).first->second;
  }

  std::shared_ptr<Queue> queue_;
  std::unique_ptr<NcclCommunicator> communicator_;
  Link& host_;
  int host_ranks_ = host_.ranks();  // Held passes may start after the host's link has gone.
  bool in_process_;                 // Whether the ranks are threads.
  std::atomic<double> patience_ = NcclCommunicator::kPatienceSeconds;
  Watchdog watchdog_ = [this](double seconds) {
    if (seconds > patience_) give_up(fmt::format("another rank has not answered for {:.0f} s", seconds));
    communicator_->check();
  };
  std::map<std::string, std::vector<Transfer>> recorded_;
};

// What each rank tells all others while they connect.
struct Report {
  enum class State : char { kReady, kStarting, kFailed };

  static Report failure(std::string_view cause) {
    Report report{State::kFailed};
    cause.copy(report.cause.data(), report.cause.size() - 1);
    return report;
  }

  State state = State::kReady;
  std::array<char, 255> cause{};
  Nccl::Id id{};
};

// Rank 0 warns for all.
bool any_failed(const Link& host, const std::vector<Report>& reports) {
  const auto failed = std::ranges::find(reports, Report::State::kFailed, &Report::state);
  if (failed != reports.end() && host.rank() == 0) {
    log::warning("the GPUs will exchange results through the host, which is slower, as rank {} cannot start NCCL: {}",
                 failed - reports.begin(), failed->cause.data());
  }
  return failed != reports.end();
}

template <typename Attempt>
Report report_of(const Attempt& attempt) {
  try {
    return attempt();
  } catch (const Error& error) {
    return Report::failure(error.what());
  }
}

}  // namespace

std::unique_ptr<Link> connect_by_nccl(std::shared_ptr<Queue> queue, Link& host) {
  if (host.ranks() == 1) return nullptr;
  const bool in_process = share_a_process(host);
  std::optional<Nccl> nccl;
  std::vector<Report> reports = all_gather(host, report_of([&] {
                                             nccl.emplace();
                                             return Report{.id = host.rank() == 0 ? nccl->make_id() : Nccl::Id{}};
                                           }));
  if (any_failed(host, reports)) return nullptr;

  const Nccl::Id id = reports.front().id;
  NcclStart start(*nccl, id, queue->heap(), host.rank(), host.ranks());
  do {
    reports = all_gather(
        host, report_of([&] { return Report{start.wait() ? Report::State::kReady : Report::State::kStarting}; }));
    if (any_failed(host, reports)) return nullptr;
  } while (std::ranges::count(reports, Report::State::kStarting, &Report::state) > 0);
  auto communicator =
      std::make_unique<NcclCommunicator>(*nccl, start.take(), id, host.rank(), queue->heap()->gpu(), queue->stream());
  return std::make_unique<NcclLink>(std::move(queue), std::move(communicator), host, in_process);
}

}  // namespace outrider::cuda
