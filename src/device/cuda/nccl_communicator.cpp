#include "device/cuda/nccl_communicator.h"

#include <chrono>
#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "base/error.h"
#include "device/cuda/driver_gate.h"
#include "device/cuda/status.h"

namespace outrider::cuda {
namespace {

constexpr std::chrono::seconds kWatchInterval(1);
// After a fault, the driver may never tell NCCL that its graphs are gone.
constexpr std::chrono::seconds kTimeToAbort(5);

// What the ranks of one process share.
struct Alarm {
  std::mutex mutex;
  std::condition_variable changed;
  std::optional<DeviceLost> loss;
  Barrier barrier;
};

std::shared_ptr<Alarm> alarm_of(const Nccl::Id& id) {
  static std::mutex mutex;
  static std::map<Nccl::Id, std::weak_ptr<Alarm>> alarms;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Alarm> alarm = alarms[id].lock();
  if (!alarm) alarms[id] = alarm = std::make_shared<Alarm>();
  return alarm;
}

}  // namespace

struct NcclCommunicator::State {
  DeviceLost give_up(const std::string& cause) const {
    const std::scoped_lock lock(alarm->mutex);
    if (!alarm->loss) alarm->loss.emplace("the GPUs have lost their connection: " + cause);
    alarm->changed.notify_all();
    return *alarm->loss;
  }

  template <typename Call>
  bool use(const Call& call) {
    try {
      const std::scoped_lock lock(using_communicator);
      if (communicator == nullptr) return false;
      call();
      return true;
    } catch (const Error& error) {
      give_up(error.what());
      return false;
    }
  }

  // Returns false once there is no more to watch.
  bool doze() const {
    std::unique_lock lock(alarm->mutex);
    return !alarm->changed.wait_for(lock, kWatchInterval, [&] { return is_closing || alarm->loss; });
  }

  // Another thread asks the driver, since a stalled call may hold the driver's lock.
  void watch() {
    const std::jthread prober([this] {
      while (doze()) probe();
    });
    while (doze()) {
      use([&] { nccl.check_health(communicator); });
      if (const double stalled = StallingCall::longest_seconds(); stalled > kPatienceSeconds)
        give_up(fmt::format("the driver has not answered for {:.0f} s", stalled));
    }
    std::unique_lock lock(using_communicator);
    const Nccl::Communicator last = std::exchange(communicator, nullptr);
    lock.unlock();
    nccl.abort(last);
  }

  // The rank's own thread may be waiting for another rank, and so never find out.
  void probe() const {
    const std::scoped_lock lock(using_stream);
    if (stream == nullptr || !succeeded(cudaSetDevice(gpu))) return;
    if (const cudaError_t status = cudaStreamQuery(stream); status != cudaSuccess && status != cudaErrorNotReady)
      give_up(fmt::format("GPU {} has faulted ({})", gpu, cudaGetErrorString(status)));
  }

  Nccl nccl;
  Nccl::Communicator communicator;
  int rank;
  int gpu;
  cudaStream_t stream;
  std::shared_ptr<Alarm> alarm;
  std::mutex using_communicator;
  mutable std::mutex using_stream;
  bool is_closing = false;  // Guarded by the alarm's mutex.
  std::promise<void> aborted;
};

NcclCommunicator::NcclCommunicator(const Nccl& nccl, Nccl::Communicator communicator, const Nccl::Id& id, int rank,
                                   int gpu, cudaStream_t stream)
    : state_(new State{nccl, communicator, rank, gpu, stream, alarm_of(id)}), watchdog_([state = state_] {
        state->watch();
        state->aborted.set_value();
      }) {}

NcclCommunicator::~NcclCommunicator() {
  {
    const std::scoped_lock lock(state_->alarm->mutex);
    state_->is_closing = true;
    state_->alarm->changed.notify_all();
  }
  if (state_->aborted.get_future().wait_for(kTimeToAbort) == std::future_status::ready) {
    watchdog_.join();
    return;
  }
  watchdog_.detach();
  const std::scoped_lock lock(state_->using_stream);
  state_->stream = nullptr;
}

bool NcclCommunicator::exchange(std::span<const Link::Transfer> transfers, cudaStream_t stream) {
  return state_->use([&] { state_->nccl.exchange(state_->communicator, state_->rank, transfers, stream); });
}

DeviceLost NcclCommunicator::give_up(const std::string& cause) { return state_->give_up(cause); }

void NcclCommunicator::check() const {
  const std::scoped_lock lock(state_->alarm->mutex);
  if (const std::optional<DeviceLost>& loss = state_->alarm->loss) throw DeviceLost(*loss);
}

Barrier& NcclCommunicator::barrier() const { return state_->alarm->barrier; }

}  // namespace outrider::cuda
