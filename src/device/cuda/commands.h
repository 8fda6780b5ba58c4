#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>
#include <variant>
#include <vector>

#include "device/cuda/kernels/launch.h"
#include "device/cuda/stream.h"

// What a queue gives its stream, apart from single launches.
namespace outrider::cuda {

struct DestroyGraph {
  void operator()(cudaGraph_t graph) const { succeeded(cudaGraphDestroy(graph)); }
  // The driver frees one that is still running only once it has finished.
  void operator()(cudaGraphExec_t graph) const {
    const StallingCall stalling;
    succeeded(cudaGraphExecDestroy(graph));
  }
};

struct Graph {
  // Without the upload, the first launch would allocate the graph's memory, and so could stall.
  cudaError_t instantiate(cudaStream_t stream) {
    cudaGraphExec_t made = nullptr;
    if (const cudaError_t status = cudaGraphInstantiateWithFlags(&made, nodes.get(), 0); status != cudaSuccess)
      return status;
    executable.reset(made);
    return cudaGraphUpload(made, stream);
  }

  std::unique_ptr<std::remove_pointer_t<cudaGraph_t>, DestroyGraph> nodes;
  std::unique_ptr<std::remove_pointer_t<cudaGraphExec_t>, DestroyGraph> executable;
};

// The launches of a pass.
struct Recording {
  std::int64_t number = 0;  // Positive, and no other's.
  std::vector<Launch> launches;
  bool has_exchanges = false;  // If so, every rank has one from the same capture.
  Graph graph;
};

struct Copy {
  void* target;
  const void* source;
  std::size_t bytes;
  cudaMemcpyKind kind;
};

// An event is recorded.
using Command = std::variant<Copy, cudaEvent_t, std::shared_ptr<const Recording>>;

// Null for another kind of command.
inline const Recording* recording_of(const Command& command) {
  const auto* recording = std::get_if<std::shared_ptr<const Recording>>(&command);
  return recording != nullptr ? recording->get() : nullptr;
}

}  // namespace outrider::cuda
