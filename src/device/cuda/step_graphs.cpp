#include "device/cuda/step_graphs.h"

#include <algorithm>

#include "base/log.h"

namespace outrider::cuda {
namespace {

// About 16 MiB of the driver's, or a dozen steps of a model of 32 layers.
constexpr std::size_t kMostStepLaunches = 4096;
constexpr std::size_t kMostSteps = 256;
constexpr int kMostStepFailures = 3;  // In a row.

// An update needs graphs of one topology. Our kernels make a chain, but a library's call may add any nodes.
bool is_replaceable(const Recording& recording) {
  return recording.launches.size() <= StepGraphs::kMostReplacedLaunches &&
         std::ranges::all_of(recording.launches, [](const Launch& launch) { return launch.kernel != nullptr; });
}

// What an update does not change: for each command, its kind and one number.
std::vector<std::int64_t> shapes_of(std::span<const Command> commands) {
  std::vector<std::int64_t> shapes;
  for (const Command& command : commands) {
    shapes.push_back(static_cast<std::int64_t>(command.index()));
    if (const auto* copy = std::get_if<Copy>(&command)) shapes.push_back(copy->kind);
    if (const Recording* recording = recording_of(command))
      shapes.push_back(is_replaceable(*recording) ? -std::ssize(recording->launches) : recording->number);
  }
  return shapes;
}

std::size_t launches_in(std::span<const Command> commands) {
  std::size_t launches = 0;
  for (const Command& command : commands) {
    if (const Recording* recording = recording_of(command)) launches += recording->launches.size();
  }
  return launches;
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

bool StepGraphs::can_join(std::span<const Command> commands) const {
  return failures_ < kMostStepFailures && std::ranges::count_if(commands, recording_of) > 1 &&
         launches_in(commands) <= kMostStepLaunches;
}

cudaGraphExec_t StepGraphs::prepare(std::span<const Command> commands) {
  const auto found = steps_.find(shapes_of(commands));
  if (found == steps_.end() || found->second.launches == 0) return nullptr;
  Step& step = found->second;
  step.last_used = ++clock_;
  for (std::size_t i = 0; i < commands.size(); ++i) {
    if (count_failure(update(step.graph.executable.get(), step.nodes[i], commands[i]))) return nullptr;
  }
  return step.graph.executable.get();
}

bool StepGraphs::launch(cudaGraphExec_t graph, cudaStream_t stream) {
  if (count_failure(cudaGraphLaunch(graph, stream))) return false;
  failures_ = 0;
  return true;
}

void StepGraphs::note(std::span<const Command> commands, cudaStream_t stream) {
  const std::vector<std::int64_t> shapes = shapes_of(commands);
  Step& step = steps_[shapes];
  step.last_used = ++clock_;
  if (step.launches > 0 || ++step.times < kTimesBeforeBuilding) return make_room(0);
  const std::size_t launches = launches_in(commands);
  make_room(launches);
  if (count_failure(build(step, commands, stream))) {
    steps_.erase(shapes);
  } else {
    launches_ += step.launches = launches;
  }
}

cudaError_t StepGraphs::build(Step& step, std::span<const Command> commands, cudaStream_t stream) {
  const StallingCall stalling;
  cudaGraph_t graph = nullptr;
  cudaError_t status = cudaGraphCreate(&graph, 0);
  step.graph.nodes.reset(graph);
  step.nodes.resize(commands.size());
  for (std::size_t i = 0; i < commands.size() && status == cudaSuccess; ++i) {
    const auto after = i > 0 ? std::span(&step.nodes[i - 1].handle, 1) : std::span<cudaGraphNode_t>();
    status = add_node(step.nodes[i].handle, graph, after, commands[i]);
    if (const Recording* recording = recording_of(commands[i])) step.nodes[i].recording = recording->number;
  }
  return status == cudaSuccess ? step.graph.instantiate(stream) : status;
}

// This does not touch a launch that is still running.
cudaError_t StepGraphs::update(cudaGraphExec_t graph, Node& node, const Command& command) {
  if (const auto* copy = std::get_if<Copy>(&command))
    return cudaGraphExecMemcpyNodeSetParams1D(graph, node.handle, copy->target, copy->source, copy->bytes, copy->kind);
  if (const auto* event = std::get_if<cudaEvent_t>(&command))
    return cudaGraphExecEventRecordNodeSetEvent(graph, node.handle, *event);
  const Recording& recording = *recording_of(command);
  if (node.recording == recording.number) return cudaSuccess;
  const StallingCall stalling;
  const cudaError_t status = cudaGraphExecChildGraphNodeSetParams(graph, node.handle, recording.graph.nodes.get());
  node.recording = status == cudaSuccess ? recording.number : 0;
  return status;
}

// The latest step stays.
void StepGraphs::make_room(std::size_t launches) {
  while (steps_.size() > kMostSteps || launches_ + launches > kMostStepLaunches) {
    const auto oldest = std::ranges::min_element(steps_, {}, [](const auto& entry) { return entry.second.last_used; });
    launches_ -= oldest->second.launches;
    steps_.erase(oldest);
  }
}

// Returns whether there was one.
bool StepGraphs::count_failure(cudaError_t status) {
  if (succeeded(status)) return false;
  if (++failures_ == kMostStepFailures)
    log::warning("a step's CUDA graphs cannot be joined here ({}), so each is launched", cudaGetErrorString(status));
  return true;
}

}  // namespace outrider::cuda
