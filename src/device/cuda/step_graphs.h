#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "device/cuda/commands.h"

namespace outrider::cuda {

// Joins several recorded passes, with the copies and events around them, into one graph. Those differ from step to
// step, and are set anew for each launch. So is a short pass, such as a draft's or a sampling's, when another of as
// many kernels takes its place, since their shapes combine in too many ways for each to have a graph.
//
// Such a graph has its own copy of each pass, so it is built only for a sequence of passes that keeps coming.
class StepGraphs {
 public:
  static constexpr int kTimesBeforeBuilding = 2;
  // The driver updates a pass kernel by kernel.
  static constexpr std::size_t kMostReplacedLaunches = 64;

  bool can_join(std::span<const Command> commands) const;
  // Returns a graph that does these commands, or null if there is none yet. Their events must outlive this.
  cudaGraphExec_t prepare(std::span<const Command> commands);
  // Returns false if the caller must start the commands one by one. Unlike the others, it never stalls.
  bool launch(cudaGraphExec_t graph, cudaStream_t stream);
  // For commands that had no graph, and may get one for the next time.
  void note(std::span<const Command> commands, cudaStream_t stream);

 private:
  struct Node {
    cudaGraphNode_t handle = nullptr;
    std::int64_t recording = 0;  // The number of the one that it now runs.
  };

  struct Step {
    int times = 0;
    std::uint64_t last_used = 0;
    std::size_t launches = 0;  // Zero until it is built.
    Graph graph;
    std::vector<Node> nodes;  // For each command.
  };

  static cudaError_t build(Step& step, std::span<const Command> commands, cudaStream_t stream);
  static cudaError_t update(cudaGraphExec_t graph, Node& node, const Command& command);
  void make_room(std::size_t launches);
  bool count_failure(cudaError_t status);

  std::map<std::vector<std::int64_t>, Step> steps_;  // By the shapes of their commands.
  std::size_t launches_ = 0;                         // In all graphs.
  std::uint64_t clock_ = 0;
  int failures_ = 0;
};

}  // namespace outrider::cuda
