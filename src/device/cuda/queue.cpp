#include "device/cuda/queue.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <utility>

#include "base/error.h"
#include "device/cuda/driver_gate.h"

namespace outrider::cuda {
namespace {

// About six layers of a pass that is not recorded. The GPU starts on those while the host is still describing the rest
// of the pass.
constexpr std::size_t kLaunchesPerBatch = 64;
// A kernel must ask for more shared memory than this.
constexpr int kDefaultSharedBytes = 48 << 10;
constexpr std::size_t kMostStagedBytes = 32 << 20;
constexpr std::size_t kLandingBytes = 1 << 20;

}  // namespace

Queue::Queue(std::shared_ptr<Heap> heap, const GpuTraits& traits, bool use_graphs, std::weak_ptr<Queue> parent)
    : heap_(std::move(heap)),
      traits_(traits),
      parent_(std::move(parent)),
      stream_(make_stream(heap_->gpu())),
      arguments_(*heap_, pinned_),
      indirect_(*heap_, pinned_),
      dispatcher_(heap_->gpu(), stream_.get()) {
  if (use_graphs) graphs_.emplace(heap_->gpu());
}

// What was held back is dropped, since nobody can ask for its results any more.
Queue::~Queue() {
  dispatcher_.stop();
  if (succeeded(cudaSetDevice(heap_->gpu()))) succeeded(cudaStreamSynchronize(stream_.get()));
  if (ticket_) heap_->end_work(*ticket_);
  for (const auto& fence : fences_) heap_->end_work(fence->ticket);
}

std::unique_lock<std::mutex> Queue::take_turn() {
  std::unique_lock lock(mutex_);
  check(cudaSetDevice(heap_->gpu()), "choosing the GPU");
  if (arguments_.used() + indirect_.used() > kMostStagedBytes) synchronize();
  return lock;
}

void Queue::begin_work() {
  if (!ticket_) ticket_ = heap_->begin_work();
}

void Queue::push(const Launch& launch) {
  begin_work();
  if (launch.kernel != nullptr) {
    load_kernel(launch.kernel);
    allow_shared_memory(launch);
  }
  batch_.push_back(launch);
  if (!is_recording_ && batch_.size() >= kLaunchesPerBatch) flush();
}

void Queue::push_exchange(const Launch& launch) {
  begin_work();
  exchanges_.push_back(batch_.size());
  batch_.push_back(launch);
  if (!is_recording_) flush();
}

// The driver would load it at its first launch. CUDA_MODULE_LOADING=EAGER would also load every other library's
// kernels.
void Queue::load_kernel(const void* kernel) {
  if (kernel == nullptr || loaded_kernels_.contains(kernel)) return;
  const StallingCall stalling;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  loaded_kernels_.insert(kernel);
}

// The limit belongs to the GPU rather than the queue, so all queues set the same.
void Queue::allow_shared_memory(const Launch& launch) {
  if (launch.shared_bytes <= kDefaultSharedBytes || large_kernels_.contains(launch.kernel)) return;
  check(cudaFuncSetAttribute(launch.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, traits_.shared_bytes),
        "asking for shared memory");
  large_kernels_.insert(launch.kernel);
}

cudaStream_t Queue::flush() {
  start_batch(false);
  start_commands();
  return stream_.get();
}

void Queue::start_batch(bool ends_pass) {
  begin_work();
  const std::vector<Launch> batch = std::exchange(batch_, {});
  const std::vector<std::size_t> exchanges = std::exchange(exchanges_, {});
  batch_.reserve(std::max(batch.size(), kLaunchesPerBatch));
  if (exchanges.empty()) return start_alone(batch);
  try {
    start_with_peers(batch, exchanges, ends_pass);
  } catch (const Error& error) {
    peers_->give_up(error.what());
  }
}

void Queue::start_alone(std::span<const Launch> batch) {
  send_staged();
  if (auto recording = is_recording_ ? graphs_->find_or_record(batch, stream_.get()) : nullptr) {
    commands_.emplace_back(std::move(recording));
  } else {
    start_commands();
    start_each(batch);
  }
}

void Queue::start_commands() { dispatcher_.start(std::exchange(commands_, {})); }

Event Queue::record_later() {
  if (spare_events_.empty()) spare_events_.push_back(make_event());
  Event event = std::move(spare_events_.back());
  spare_events_.pop_back();
  commands_.emplace_back(event.get());
  return event;
}

// A rank may have to start a recorded pass before its end, as when memory is short. The others find out when they come
// to the end of theirs, and then none uses a graph.
void Queue::start_with_peers(std::span<const Launch> batch, std::span<const std::size_t> exchanges, bool ends_pass) {
  send_staged();
  if (is_recording_ && !std::exchange(has_met_peers_, true)) {
    if (auto recording = graphs_->find_or_record_together(batch, stream_.get(), *peers_, ends_pass)) {
      commands_.emplace_back(std::move(recording));
      return;
    }
  }
  start_commands();
  std::size_t next = 0;
  for (const std::size_t index : exchanges) {
    start_each(batch.subspan(next, index - next));
    make_room();
    const Launch& exchange = batch[index];
    peers_->start_exchange([&] { check(exchange.start(exchange, stream_.get()), "starting an exchange"); });
    next = index + 1;
  }
  start_each(batch.subspan(next));
}

void Queue::start_each(std::span<const Launch> launches) {
  for (const Launch& launch : launches) {
    make_room();
    check(launch.start(launch, stream_.get()), "starting a kernel");
  }
}

// The room is for the copies, and for a graph if one follows.
void Queue::send_staged() {
  make_room();
  if (is_in_pass_ && !pass_start_) pass_start_ = record_later();
  arguments_.send(commands_);
  indirect_.send(commands_);
}

// Without peers, the driver may as well do the waiting.
void Queue::make_room() {
  if (peers_ != nullptr) backlog_.admit(stream_.get(), [&](const Event& oldest) { await(oldest); });
}

void Queue::next_epoch(std::vector<Memory>& pinned) {
  arguments_.clear(pinned);
  indirect_.clear(pinned);
  ++epoch_;
}

// What was queued since the last pass is no part of this one.
void Queue::begin_pass(bool recurs) {
  is_in_pass_ = is_recording_ = has_met_peers_ = false;
  if (pass_start_) spare_events_.push_back(std::move(pass_start_));
  readings_.clear();
  if (ticket_) flush();
  next_epoch(landings_);
  is_in_pass_ = true;
  is_recording_ = recurs && graphs_;
  if (!is_recording_) start_commands();
}

Memory Queue::read_later(const void* source, std::size_t bytes) {
  begin_work();
  return readings_.emplace_back(Reading{pinned_.take(bytes), source, bytes}).landing;
}

std::shared_ptr<Fence> Queue::end_pass() {
  start_batch(true);
  for (const auto& [landing, source, bytes] : std::exchange(readings_, {})) {
    landings_.push_back(landing);
    commands_.emplace_back(Copy{landing.get(), source, bytes, cudaMemcpyDeviceToHost});
  }
  Event end = record_later();
  is_recording_ ? dispatcher_.hold(std::exchange(commands_, {})) : start_commands();
  is_in_pass_ = is_recording_ = false;
  const auto& fence = fences_.emplace_back(std::make_shared<Fence>(std::move(pass_start_), std::move(end),
                                                                   *std::exchange(ticket_, std::nullopt),
                                                                   std::exchange(landings_, {}), backlog_.position()));
  next_epoch(fence->pinned);
  return fence;
}

void Queue::await(const Event& event) {
  if (!watchdog_) return check_fatal(cudaEventSynchronize(event.get()), "running kernels");
  cudaError_t status = cudaSuccess;
  poll_until([&] { return (status = cudaEventQuery(event.get())) != cudaErrorNotReady; }, watchdog_);
  check_fatal(status, "running kernels");
  // An exchange that was aborted ends like any other, but its results are wrong.
  watchdog_(0);
}

void Queue::retire_fence() {
  Fence& fence = *fences_.front();
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, fence.start.get(), fence.end.get()), "timing a pass");
  backlog_.finish(fence.position);
  heap_->end_work(fence.ticket);
  spare_events_.push_back(std::move(fence.start));
  spare_events_.push_back(std::move(fence.end));
  fence = {.seconds = milliseconds / 1e3};
  fences_.pop_front();
}

void Queue::wait_for(const Fence& fence) {
  start_commands();
  if (fence.seconds) return;
  await(fence.end);
  while (!fence.seconds) retire_fence();
}

void Queue::wait() {
  if (!ticket_ && fences_.empty()) return;
  await(record_event(flush()));
  backlog_.finish(backlog_.position());
  while (!fences_.empty()) retire_fence();
  heap_->end_work(*std::exchange(ticket_, std::nullopt));
}

void Queue::synchronize() {
  wait();
  next_epoch(landings_);
  landings_.clear();
}

void Queue::connect(Peers& peers) {
  if (std::ranges::count(peers.gather(graphs_ ? 1 : 0), 0) > 0) graphs_.reset();
  peers_ = &peers;
  dispatcher_.connect(peers);
}

void Queue::disconnect() {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(exchanges_, {}).empty()) batch_.clear();
  std::exception_ptr failure;
  try {
    check(cudaSetDevice(heap_->gpu()), "choosing the GPU");
    synchronize();
  } catch (const Error&) {
    failure = std::current_exception();
  }
  dispatcher_.stop();
  peers_ = nullptr;
  watchdog_ = {};
  commands_.clear();
  if (graphs_) graphs_->clear();
  if (failure) std::rethrow_exception(failure);
}

Memory Queue::allocate(std::size_t bytes) {
  if (Memory memory = heap_->try_allocate(bytes)) return memory;
  wait();
  if (const std::shared_ptr<Queue> parent = parent_.lock()) {
    const auto turn = parent->take_turn();
    parent->wait();
  }
  return heap_->allocate(bytes);
}

Memory Queue::allocate_zeros(std::size_t bytes) {
  Memory memory = allocate(bytes);
  check(cudaMemsetAsync(memory.get(), 0, bytes, flush()), "clearing memory");
  wait();
  return memory;
}

void Queue::copy(void* target, std::size_t target_pitch, const void* source, std::size_t source_pitch,
                 const Region& shape, cudaMemcpyKind kind) {
  // A copy of ordinary memory may block until the stream has finished, where no watchdog could end it.
  if (watchdog_) wait();
  check(shape.is_contiguous()
            ? cudaMemcpyAsync(target, source, shape.bytes(), kind, flush())
            : cudaMemcpy2DAsync(target, target_pitch, source, source_pitch, shape.row_bytes, shape.rows, kind, flush()),
        kind == cudaMemcpyHostToDevice ? "copying to the GPU" : "copying from the GPU");
  wait();
}

void Queue::write(const void* source, const Region& target) {
  if (target.bytes() > 0) copy(target.data, target.pitch, source, target.row_bytes, target, cudaMemcpyHostToDevice);
}

void Queue::read(const Region& source, void* target) {
  if (source.bytes() == 0) return;
  const Memory landing = source.bytes() <= kLandingBytes ? pinned_.take(source.bytes()) : nullptr;
  copy(landing ? landing.get() : target, source.row_bytes, source.data, source.pitch, source, cudaMemcpyDeviceToHost);
  if (landing) std::memcpy(target, landing.get(), source.bytes());
}

void Workspace::grow(Queue& queue, std::size_t bytes) {
  capacity_ = 0;
  memory_.reset();
  memory_ = queue.allocate(bytes);
  capacity_ = bytes;
}

}  // namespace outrider::cuda
