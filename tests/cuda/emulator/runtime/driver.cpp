#include "runtime/driver.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "runtime/signals.h"

namespace emulator {
namespace {

void require_health(const Gpu& gpu) {
  if (gpu.fault != cudaSuccess) throw Failure{gpu.fault};
}

}  // namespace

Driver::Driver() {
  for (int index = 0; index < settings.visible_gpus.value_or(0); ++index) gpus.emplace_back(index);
  write_report();
}

// Never destroyed, since static destructors may still free memory.
Driver*& Driver::instance() {
  static Driver* driver = [] {
    catch_bad_accesses();
    std::atexit([] { get().write_report(); });
    return new Driver;
  }();
  return driver;
}

Driver& Driver::get() { return *instance(); }

void Driver::restart() {
  delete std::exchange(instance(), new Driver);
  current_index = 0;
  last_error = cudaSuccess;
}

void Driver::require_gpus() const {
  if (settings.profile == Profile::kNoDriver || settings.profile == Profile::kOldDriver)
    throw Failure{cudaErrorInsufficientDriver};
  if (!settings.visible_gpus) throw Failure{cudaErrorInvalidDevice};
  if (gpus.empty()) throw Failure{cudaErrorNoDevice};
}

Gpu& Driver::gpu(int index) {
  require_gpus();
  if (index < 0 || index >= std::ssize(gpus)) throw Failure{cudaErrorInvalidDevice};
  return gpus[index];
}

Gpu& Driver::current_gpu() {
  Gpu& current = gpu(current_index);
  require_health(current);
  return current;
}

Stream& Driver::stream(cudaStream_t handle) {
  Stream& found = handle ? *streams[handle] : current_gpu().default_stream();
  require_health(*found.gpu);
  return found;
}

Gpu* Driver::owner_of(const void* address) {
  for (Gpu& gpu : gpus) {
    if (gpu.memory.covers(address)) return &gpu;
  }
  return nullptr;
}

void Driver::enqueue(Stream& stream, Work work) {
  if (stream.capture) {
    if (!stream.capture->is_valid) throw Failure{cudaErrorStreamCaptureInvalidated};
    stream.capture->nodes.push_back(std::move(work));
    return;
  }
  Stream& legacy = stream.gpu->default_stream();
  if (stream.is_blocking) enqueue_wait(stream, legacy, legacy.end());
  for (Stream& other : stream.gpu->streams) {
    if (&stream != &legacy || !other.is_blocking) continue;
    if (other.capture) {
      other.capture->is_valid = false;
      fail(cudaErrorStreamCaptureImplicit, "the default stream is used while a blocking stream is captured");
    }
    enqueue_wait(legacy, other, other.end());
  }
  stream.queue.push_back(std::move(work));
  stream.changed = std::chrono::steady_clock::now();
  wake_others();
}

void Driver::enqueue_wait(Stream& stream, Stream& other, std::uint64_t position) {
  if (other.finished >= position) return;
  stream.queue.push_back({Work::Kind::kWait, [this, &other, position] { return advance(other, position); }});
}

bool Driver::step(Stream& stream) {
  if (stream.queue.empty() || stream.is_running) return false;
  bool is_done = true;
  stream.is_running = true;
  try {
    if (stream.gpu->fault == cudaSuccess) is_done = stream.queue.front().attempt();
  } catch (const Failure& failure) {
    print(failure);
    stream.gpu->fault = failure.code;
  }
  stream.is_running = false;
  if (!is_done) return false;
  stream.queue.pop_front();
  ++stream.finished;
  stream.changed = std::chrono::steady_clock::now();
  wake_others();
  return true;
}

bool Driver::advance(Stream& stream, std::uint64_t position) {
  while (stream.finished < position) {
    if (!step(stream)) return false;
  }
  return true;
}

bool Driver::poll(Stream& stream, std::uint64_t position) {
  // An exchange needs the other GPUs to get as far, whether or not anybody waits for them.
  bool has_moved = true;
  while (!advance(stream, position) && has_moved) {
    has_moved = false;
    for (Gpu& gpu : gpus) {
      for (Stream& other : gpu.streams) has_moved |= step(other);
    }
  }
  require_health(*stream.gpu);
  return stream.finished >= position;
}

void Driver::finish(Stream& stream, std::uint64_t position) {
  while (!poll(stream, position)) wait_for_others();
}

void Driver::finish(Gpu& gpu) {
  for (Stream& stream : gpu.streams) finish(stream, stream.end());
}

void Driver::forbid_during_capture(const char* call) {
  for (Gpu& gpu : gpus) {
    for (Stream& stream : gpu.streams) {
      if (!stream.capture || stream.capture->mode == cudaStreamCaptureModeRelaxed) continue;
      if (stream.capture->mode == cudaStreamCaptureModeGlobal || stream.capture->thread == std::this_thread::get_id()) {
        forbid_during_capture(call, stream);
      }
    }
  }
}

void Driver::forbid_during_capture(const char* call, Stream& stream) {
  if (!stream.capture) return;
  stream.capture->is_valid = false;
  fail(cudaErrorStreamCaptureUnsupported, "{} during a capture", call);
}

void Driver::count_synchronization() {
  ++counts.synchronizations;
  if (counts.launches > at_last_wait_.launches) {
    ++counts.waits_after_launches;
  } else if (counts.graph_captures > at_last_wait_.graph_captures) {
    ++counts.waits_after_captures;
  } else if (counts.graph_launches > at_last_wait_.graph_launches) {
    ++counts.waits_after_replays;
  }
  at_last_wait_ = counts;
  write_report();
}

void Driver::write_report() const {
  if (settings.report_path.empty()) return;
  // One write of a fixed length, so that a reader never finds the file cut short.
  const std::string text = fmt::format(
      "{:1023}\n",
      fmt::format(
          R"({{"launches": {}, "kernels": {}, "graph_captures": {}, "graph_launches": {}, "synchronizations": {}, )"
          R"("allocations": {}, "nccl_loads": {}, "nccl_communicators": {}, "nccl_transfers": {}, )"
          R"("risked_deadlocks": {}, "waits_after_launches": {}, "waits_after_captures": {}, )"
          R"("waits_after_replays": {}, "nccl_bytes": {}, "library_products": {}, "copied_bytes": {}, )"
          R"("graphs_built": {}, "children_replaced": {}}})",
          counts.launches, counts.kernels, counts.graph_captures, counts.graph_launches, counts.synchronizations,
          counts.allocations, counts.nccl_loads, counts.nccl_communicators, counts.nccl_transfers,
          counts.risked_deadlocks, counts.waits_after_launches, counts.waits_after_captures, counts.waits_after_replays,
          counts.nccl_bytes, counts.library_products, counts.copied_bytes, counts.graphs_built,
          counts.children_replaced));
  const int file = open(settings.report_path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
  if (write(file, text.data(), text.size()) < 0) print({cudaErrorUnknown, "cannot write " + settings.report_path});
  close(file);
}

Access::Access(std::set<const Gpu*> gpus) : gpus_(std::move(gpus)) {
  gpus_.erase(nullptr);
  for (const Gpu* gpu : gpus_) gpu->memory.open();
}

Access::~Access() {
  for (const Gpu* gpu : gpus_) gpu->memory.close();
}

}  // namespace emulator
