// Streams and events.
#include "runtime/driver.h"

using namespace emulator;

namespace {

enum class Patience { kWait, kPoll };

void await(Driver& driver, Stream& stream, std::uint64_t position, Patience patience) {
  driver.forbid_during_capture("a wait for the GPU");
  if (patience == Patience::kWait) {
    driver.finish(stream, position);
  } else if (!driver.poll(stream, position)) {
    throw Failure{cudaErrorNotReady};
  }
  driver.count_synchronization();
}

Stream& stream_to_await(Driver& driver, cudaStream_t handle) {
  Stream& stream = driver.stream(handle);
  driver.forbid_during_capture("a wait for the stream", stream);
  // The default stream's end lies after the work of every blocking stream.
  if (!handle) driver.enqueue(stream, {Work::Kind::kWait, [] { return true; }});
  return stream;
}

cudaError_t await(cudaEvent_t handle, Patience patience) {
  if (int gpu = 0; !Driver::get().settings.hang_path.empty() && cudaGetDevice(&gpu) == cudaSuccess)
    Driver::get().settings.hang_if_asked("wait", gpu);
  return api_call([&](Driver& driver) {
    const Event event = driver.events[handle];
    if (event.stream) await(driver, *event.stream, event.position, patience);
  });
}

}  // namespace

cudaError_t cudaDeviceSynchronize() {
  return api_call([&](Driver& driver) {
    Gpu& gpu = driver.current_gpu();
    for (Stream& stream : gpu.streams) driver.forbid_during_capture("cudaDeviceSynchronize", stream);
    driver.finish(gpu);
    driver.count_synchronization();
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return api_call([&](Driver& driver) {
    Gpu& gpu = driver.current_gpu();
    *stream = driver.streams.add(&gpu.streams.emplace_back(Stream{&gpu, !(flags & cudaStreamNonBlocking)}));
  });
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, cudaStreamDefault); }

// Its work stays with the GPU, to be done later.
cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return api_call([&](Driver& driver) {
    driver.streams[stream]->capture.reset();
    driver.streams.remove(stream);
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return api_call([&](Driver& driver) {
    Stream& stream = stream_to_await(driver, handle);
    await(driver, stream, stream.end(), Patience::kWait);
  });
}

// If a look did the work at once, as a wait does, nobody would ever find the GPU busy.
cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return api_call([&](Driver& driver) {
    Stream& stream = stream_to_await(driver, handle);
    driver.forbid_during_capture("a wait for the GPU");
    if (stream.queue.empty()) return;
    const bool is_due = !handle || std::chrono::steady_clock::now() - stream.changed >= driver.settings.busy_time;
    if (!is_due || !driver.poll(stream, stream.end())) throw Failure{cudaErrorNotReady};
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event_handle, unsigned /*flags*/) {
  return api_call([&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    driver.forbid_during_capture("cudaStreamWaitEvent", stream);
    const Event& event = driver.events[event_handle];
    if (event.stream) driver.enqueue_wait(stream, *event.stream, event.position);
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return api_call([&](Driver& driver) { *event = driver.events.add({&driver.current_gpu()}); });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return api_call([&](Driver& driver) { driver.events.remove(event); });
}

void Driver::record_event(cudaEvent_t handle, Stream& stream) {
  Event& event = events[handle];
  if (event.gpu != stream.gpu) fail(cudaErrorInvalidResourceHandle, "an event is recorded on another GPU's stream");
  const auto kernels = std::make_shared<std::optional<std::uint64_t>>();
  enqueue(stream, {Work::Kind::kWait, [this, kernels] {
                     *kernels = counts.kernels;
                     return true;
                   }});
  event = {stream.gpu, &stream, stream.end(), kernels};
}

cudaError_t cudaEventRecord(cudaEvent_t event_handle, cudaStream_t handle) {
  return api_call([&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    // A real capture records it as an edge of the graph, which the host cannot wait for.
    driver.forbid_during_capture("cudaEventRecord", stream);
    driver.record_event(event_handle, stream);
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return await(event, Patience::kWait); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return await(event, Patience::kPoll); }

// Every kernel takes the same time, as small ones nearly do on a large GPU.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  constexpr float kMillisecondsPerKernel = 0.01F;
  return api_call([&](Driver& driver) {
    const auto kernels_at = [&](cudaEvent_t handle) {
      const Event& event = driver.events[handle];
      if (!event.kernels) fail(cudaErrorInvalidResourceHandle, "an event is timed that was never recorded");
      if (!*event.kernels) throw Failure{cudaErrorNotReady};
      return static_cast<std::int64_t>(**event.kernels);
    };
    *milliseconds = static_cast<float>(kernels_at(end) - kernels_at(start)) * kMillisecondsPerKernel;
  });
}
