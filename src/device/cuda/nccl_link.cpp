#include "device/cuda/nccl_link.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "device/cuda/nccl_start.h"

namespace outrider::cuda {
namespace {

// NCCL does not notice every rank that stops. No step takes nearly this long.
constexpr double kPatienceSeconds = 300;
// For the last transfers, which other ranks may still be waiting for.
constexpr double kClosingSeconds = 5;
// Once the driver holds about a thousand launches, the next one blocks where no watchdog can end it. This is 32 layers.
constexpr int kMostQueuedExchanges = 66;

class NcclLink final : public Link {
 public:
  NcclLink(std::shared_ptr<Queue> queue, const Nccl& nccl, Nccl::Communicator communicator, const Link& host)
      : queue_(std::move(queue)), nccl_(nccl), communicator_(communicator), rank_(host.rank()), ranks_(host.ranks()) {
    const auto turn = queue_->take_turn();
    queue_->set_watchdog([this](double seconds) {
      guarded([&] {
        nccl_.check_health(communicator_);
        if (seconds > patience_) fail("another rank has not answered for {:.0f} s", seconds);
      });
    });
  }

  ~NcclLink() override {
    try {
      const auto turn = queue_->take_turn();
      patience_ = kClosingSeconds;
      queue_->synchronize();
    } catch (const Error& error) {
      log::debug("closing NCCL: {}", error.what());
    }
    queue_->set_watchdog({});
    if (communicator_ != nullptr) nccl_.abort(communicator_);
  }

  int rank() const override { return rank_; }
  int ranks() const override { return ranks_; }

  void exchange(std::span<const Transfer> transfers) override {
    const auto turn = queue_->take_turn();
    if (std::exchange(epoch_, queue_->epoch()) != queue_->epoch()) queued_ = 0;
    if (++queued_ > kMostQueuedExchanges) queue_->synchronize();
    cudaStream_t stream = queue_->flush();
    guarded([&] { nccl_.exchange(communicator_, rank_, transfers, stream); });
  }

 private:
  // Any failure is final. Aborting lets the stream run on, so that nothing else waits for ever.
  template <typename Call>
  void guarded(const Call& call) {
    try {
      if (communicator_ != nullptr) return call();
    } catch (const Error& error) {
      failure_ = error.what();
      nccl_.abort(std::exchange(communicator_, nullptr));
    }
    throw DeviceLost("the GPUs have lost their connection: " + failure_);
  }

  std::shared_ptr<Queue> queue_;
  Nccl nccl_;
  Nccl::Communicator communicator_;
  int rank_;
  int ranks_;
  double patience_ = kPatienceSeconds;
  std::string failure_;
  int queued_ = 0;  // Exchanges in this epoch of the queue.
  std::uint64_t epoch_ = 0;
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

std::vector<Report> gather(Link& host, const Report& own) {
  std::vector<Report> reports(host.ranks(), own);
  std::vector<Link::Transfer> transfers;
  for (Report& report : reports) {
    transfers.push_back({std::as_bytes(std::span(&own, 1)), std::as_writable_bytes(std::span(&report, 1))});
  }
  host.exchange(transfers);
  return reports;
}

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
  std::optional<Nccl> nccl;
  std::vector<Report> reports = gather(host, report_of([&] {
                                         nccl.emplace();
                                         return Report{.id = host.rank() == 0 ? nccl->make_id() : Nccl::Id{}};
                                       }));
  if (any_failed(host, reports)) return nullptr;

  NcclStart start(*nccl, reports.front().id, queue->heap(), host.rank(), host.ranks());
  do {
    reports = gather(
        host, report_of([&] { return Report{start.wait() ? Report::State::kReady : Report::State::kStarting}; }));
    if (any_failed(host, reports)) return nullptr;
  } while (std::ranges::count(reports, Report::State::kStarting, &Report::state) > 0);
  return std::make_unique<NcclLink>(std::move(queue), *nccl, start.take(), host);
}

}  // namespace outrider::cuda
