// Graphs, as captured from one stream or built as a chain.
#include <algorithm>
#include <span>
#include <utility>

#include "runtime/driver.h"

using namespace emulator;

namespace {

cudaGraphNode_t append(Driver& driver, cudaGraph_t handle, std::span<const cudaGraphNode_t> after,
                       const std::vector<Work>& work, std::optional<cudaMemcpyKind> direction = {}) {
  Graph& graph = driver.graphs[handle];
  if (graph.nodes.empty() ? !after.empty() : after.size() != 1 || after.front() != graph.last_added)
    fail(cudaErrorInvalidValue, "a node must depend on the one before it, and on no other");
  graph.last_added = driver.nodes.add({handle, graph.nodes.size(), work.size(), direction});
  graph.nodes.insert(graph.nodes.end(), work.begin(), work.end());
  return graph.last_added;
}

// The node's graph must still exist.
Work& work_of(Driver& driver, cudaGraphExec_t executable, cudaGraphNode_t handle) {
  const Node& node = driver.nodes[handle];
  driver.graphs[node.graph];
  Graph& graph = driver.executables[executable];
  if (graph.origin != node.graph) fail(cudaErrorInvalidValue, "a node is of another graph");
  return graph.nodes[node.index];
}

}  // namespace

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return api_call([&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    if (!handle) fail(cudaErrorStreamCaptureUnsupported, "the default stream cannot be captured");
    if (stream.capture) fail(cudaErrorIllegalState, "the stream is being captured already");
    stream.capture = Capture{mode, std::this_thread::get_id()};
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return api_call([&](Driver& driver) {
    *graph = nullptr;
    Stream& stream = driver.stream(handle);
    if (!stream.capture) fail(cudaErrorIllegalState, "the stream is not being captured");
    Capture capture = *std::exchange(stream.capture, std::nullopt);
    if (capture.mode != cudaStreamCaptureModeRelaxed && capture.thread != std::this_thread::get_id()) {
      fail(cudaErrorStreamCaptureWrongThread, "another thread began this capture");
    }
    if (!capture.is_valid) throw Failure{cudaErrorStreamCaptureInvalidated};
    *graph = driver.graphs.add({stream.gpu, std::move(capture.nodes)});
    ++driver.counts.graph_captures;
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return api_call([&](Driver& driver) {
    const std::optional<Capture>& capture = driver.stream(handle).capture;
    *status = !capture            ? cudaStreamCaptureStatusNone
              : capture->is_valid ? cudaStreamCaptureStatusActive
                                  : cudaStreamCaptureStatusInvalidated;
  });
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned /*flags*/) {
  return api_call([&](Driver& driver) {
    *graph = driver.graphs.add({&driver.current_gpu()});
    ++driver.counts.graphs_built;
  });
}

cudaError_t cudaGraphAddChildGraphNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                       std::size_t count, cudaGraph_t child) {
  return api_call([&](Driver& driver) { *node = append(driver, graph, {after, count}, driver.graphs[child].nodes); });
}

cudaError_t cudaGraphAddEventRecordNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                        std::size_t count, cudaEvent_t event) {
  return api_call([&](Driver& driver) {
    *node = append(driver, graph, {after, count}, {Work{.kind = Work::Kind::kWait, .event = event}});
  });
}

cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                     std::size_t count, void* to, const void* from, std::size_t bytes,
                                     cudaMemcpyKind kind) {
  return api_call([&](Driver& driver) {
    *node = append(driver, graph, {after, count}, {driver.copy_node(to, from, bytes, kind)}, kind);
  });
}

// NCCL promises nothing about the nodes that it captures, so a child with an exchange cannot be replaced.
cudaError_t cudaGraphExecChildGraphNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node, cudaGraph_t child) {
  return api_call([&](Driver& driver) {
    const std::span old(&work_of(driver, executable, node), driver.nodes[node].size);
    const std::vector<Work>& fresh = driver.graphs[child].nodes;
    const auto is_alike = [](const Work& one, const Work& other) {
      return one.kind == other.kind && !one.on_launch && !other.on_launch;
    };
    if (!std::ranges::equal(old, fresh, is_alike)) fail(cudaErrorInvalidValue, "a child graph's topology differs");
    driver.count_stalling_call();
    std::ranges::copy(fresh, old.begin());
    ++driver.counts.children_replaced;
  });
}

// The driver may look at the event that is replaced, so that must still exist.
cudaError_t cudaGraphExecEventRecordNodeSetEvent(cudaGraphExec_t executable, cudaGraphNode_t node, cudaEvent_t event) {
  return api_call([&](Driver& driver) {
    Work& work = work_of(driver, executable, node);
    driver.events[work.event];
    work.event = event;
  });
}

cudaError_t cudaGraphExecMemcpyNodeSetParams1D(cudaGraphExec_t executable, cudaGraphNode_t node, void* to,
                                               const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  return api_call([&](Driver& driver) {
    if (driver.nodes[node].direction != kind) fail(cudaErrorInvalidValue, "a node was no copy in this direction");
    work_of(driver, executable, node) = driver.copy_node(to, from, bytes, kind);
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return api_call([&](Driver& driver) {
    driver.graphs.remove(graph);
    driver.wake_others();
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long /*flags*/) {
  return api_call([&](Driver& driver) {
    if (driver.settings.profile == Profile::kFailing) throw Failure{cudaErrorNotSupported};
    driver.count_stalling_call();
    *executable = driver.executables.add(driver.graphs[graph]);
    driver.executables[*executable].origin = graph;
  });
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph, cudaGraphExecUpdateResultInfo* info) {
  return api_call([&](Driver& driver) {
    Graph& old = driver.executables[executable];
    const Graph& fresh = driver.graphs[graph];
    *info = {cudaGraphExecUpdateSuccess};
    if (!std::ranges::equal(old.nodes, fresh.nodes, {}, &Work::kind, &Work::kind))
      info->result = cudaGraphExecUpdateErrorNodeTypeChanged;
    if (old.nodes.size() != fresh.nodes.size()) info->result = cudaGraphExecUpdateErrorTopologyChanged;
    if (old.gpu != fresh.gpu) info->result = cudaGraphExecUpdateError;
    if (info->result != cudaGraphExecUpdateSuccess) throw Failure{cudaErrorGraphExecUpdateFailure};
    old = fresh;
  });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return api_call([&](Driver& driver) {
    driver.count_stalling_call();
    driver.executables.remove(executable);
    driver.wake_others();
  });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t handle) {
  return api_call([&](Driver& driver) {
    driver.forbid_during_capture("cudaGraphUpload", driver.stream(handle));
    driver.count_stalling_call();
    driver.executables[executable];
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  return api_call([&](Driver& driver) {
    Stream& stream = driver.stream(handle);
    driver.forbid_during_capture("cudaGraphLaunch", stream);
    for (const Work& node : driver.executables[executable].nodes) {
      if (node.on_launch) node.on_launch();
      node.event ? driver.record_event(node.event, stream) : driver.enqueue(stream, {node.kind, node.attempt});
    }
    ++driver.counts.graph_launches;
  });
}
