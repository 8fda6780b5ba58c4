#pragma once

#include <memory>
#include <type_traits>

#include "device/cuda/driver_gate.h"
#include "device/cuda/status.h"

namespace outrider::cuda {

struct DestroyStream {
  void operator()(cudaStream_t stream) const {
    const StallingCall stalling;
    succeeded(cudaStreamDestroy(stream));
  }
};

using Stream = std::unique_ptr<std::remove_pointer_t<cudaStream_t>, DestroyStream>;

struct DestroyEvent {
  void operator()(cudaEvent_t event) const { succeeded(cudaEventDestroy(event)); }
};

using Event = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, DestroyEvent>;

inline Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "creating an event");
  return Event(event);
}

inline Event record_event(cudaStream_t stream) {
  Event event = make_event();
  check(cudaEventRecord(event.get(), stream), "recording an event");
  return event;
}

// It never waits for another stream.
inline Stream make_stream(int gpu) {
  const StallingCall stalling;
  cudaStream_t stream = nullptr;
  check(cudaSetDevice(gpu), "choosing the GPU");
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return Stream(stream);
}

}  // namespace outrider::cuda
