#include "device/cuda/step_graphs.h"

#include <algorithm>

#include "base/log.h"

namespace outrider::cuda {
namespace {

// About 16 MiB of the driver's, or a dozen steps of a model of 32 layers.
constexpr std::size_t kMostStepLaunches = 4096;
constexpr std::size_t kMostSteps = 256;
constexpr int kMostStepFailures = 3;  // In a row.

const Recording* recording_of(const Command& command) {
  const auto* recording = std::get_if<std::shared_ptr<const Recording>>(&command);
  return recording != nullptr ? recording->get() : nullptr;
}

// What an update cannot change.
std::int64_t shape_of(const Command& command) {
  if (const auto* copy = std::get_if<Copy>(&command)) return -1 - copy->kind;
  return recording_of(command) != nullptr ? recording_of(command)->number : 0;
}

cudaError_t add_node(cudaGraphNode_t& node, cudaGraph_t graph, std::span<const cudaGraphNode_t> after,
                     const Command& command) {
  if (const auto* copy = std::get_if<Copy>(&command)) {
    return cudaGraphAddMemcpyNode1D(&node, graph, after.data(), after.size(), copy->target, copy->source, copy->bytes,
                                    copy->kind);
  }
  if (const auto* event = std::get_if<cudaEvent_t>(&command))
    return cudaGraphAddEventRecordNode(&node, graph, after.data(), after.size(), *event);
  return cudaGraphAddChildGraphNode(&node, graph, after.data(), after.size(), recording_of(command)->graph.nodes.get());
}

}  // namespace

bool StepGraphs::launch(std::span<const Command> commands, cudaStream_t stream) {
  std::vector<std::int64_t> shapes;
  std::size_t launches = 0;
  int passes = 0;
  for (const Command& command : commands) {
    shapes.push_back(shape_of(command));
    if (const Recording* recording = recording_of(command)) {
      launches += recording->launches.size();
      ++passes;
    }
  }
  if (passes < 2 || launches > kMostStepLaunches || failures_ >= kMostStepFailures) return false;

  Step& step = steps_[shapes];
  step.last_used = ++clock_;
  if (step.launches == 0 && step.times++ < kTimesBeforeBuilding) {
    make_room(0);
    return false;
  }
  cudaError_t status = cudaSuccess;
  const bool is_new = step.launches == 0;
  if (is_new) {
    make_room(launches);
    launches_ += step.launches = launches;
    status = build(step, commands, stream);
  } else {
    status = update(step, commands);
  }
  if (status == cudaSuccess) status = cudaGraphLaunch(step.graph.executable.get(), stream);
  if (succeeded(status)) {
    if (!is_new) failures_ = 0;  // A driver may build graphs, and refuse to update them.
    return true;
  }
  launches_ -= step.launches;
  steps_.erase(shapes);
  if (++failures_ == kMostStepFailures)
    log::warning("a step's CUDA graphs cannot be joined here ({}), so each is launched", cudaGetErrorString(status));
  return false;
}

// The latest step stays.
void StepGraphs::make_room(std::size_t launches) {
  while (steps_.size() > kMostSteps || launches_ + launches > kMostStepLaunches) {
    const auto oldest = std::ranges::min_element(steps_, {}, [](const auto& entry) { return entry.second.last_used; });
    launches_ -= oldest->second.launches;
    steps_.erase(oldest);
  }
}

cudaError_t StepGraphs::build(Step& step, std::span<const Command> commands, cudaStream_t stream) {
  const StallingCall stalling;
  cudaGraph_t graph = nullptr;
  cudaError_t status = cudaGraphCreate(&graph, 0);
  step.graph.nodes.reset(graph);
  step.nodes.resize(commands.size());
  for (std::size_t i = 0; i < commands.size() && status == cudaSuccess; ++i) {
    const auto after = i > 0 ? std::span(&step.nodes[i - 1], 1) : std::span<cudaGraphNode_t>();
    status = add_node(step.nodes[i], graph, after, commands[i]);
  }
  return status == cudaSuccess ? step.graph.instantiate(stream) : status;
}

// This does not touch a launch that is still running.
cudaError_t StepGraphs::update(Step& step, std::span<const Command> commands) {
  cudaGraphExec_t graph = step.graph.executable.get();
  cudaError_t status = cudaSuccess;
  for (std::size_t i = 0; i < commands.size() && status == cudaSuccess; ++i) {
    if (const auto* copy = std::get_if<Copy>(&commands[i])) {
      status =
          cudaGraphExecMemcpyNodeSetParams1D(graph, step.nodes[i], copy->target, copy->source, copy->bytes, copy->kind);
    } else if (const auto* event = std::get_if<cudaEvent_t>(&commands[i])) {
      status = cudaGraphExecEventRecordNodeSetEvent(graph, step.nodes[i], *event);
    }
  }
  return status;
}

}  // namespace outrider::cuda
