#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "device/cuda/commands.h"

namespace outrider::cuda {

// Starts several recorded passes, with the copies and events around them, as one graph. Those differ from step to step,
// and are set anew for each launch.
//
// Such a graph has its own copy of each pass, and shapes of drafts and batches combine in many ways. So it is built
// only for a sequence of passes that keeps coming.
class StepGraphs {
 public:
  static constexpr int kTimesBeforeBuilding = 2;

  // Returns false if the caller must start the commands one by one. Their events must outlive this.
  bool launch(std::span<const Command> commands, cudaStream_t stream);

 private:
  struct Step {
    int times = 0;
    std::uint64_t last_used = 0;
    std::size_t launches = 0;  // Zero until it is built.
    Graph graph;
    std::vector<cudaGraphNode_t> nodes;  // For each command.
  };

  void make_room(std::size_t launches);
  static cudaError_t build(Step& step, std::span<const Command> commands, cudaStream_t stream);
  static cudaError_t update(Step& step, std::span<const Command> commands);

  std::map<std::vector<std::int64_t>, Step> steps_;  // By the shapes of their commands.
  std::size_t launches_ = 0;                         // In all graphs.
  std::uint64_t clock_ = 0;
  int failures_ = 0;
};

}  // namespace outrider::cuda
