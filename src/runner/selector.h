#pragma once

#include <span>
#include <vector>

#include "runner/slot_arrays.h"
#include "runner/step_plan.h"

namespace outrider {

// Turns a pass's final states into tokens, a few rows of logits at a time. Every rank computes its share of the logits,
// and the first selects.
class Selector {
 public:
  struct Call {
    NeuralProposer::Output output;
    int columns = 0;
    std::span<const AdaptedRows> adapted;
    std::span<SlotSampling> samplings;  // For each guess of each stream in turn. Any further rows are padding.
    ReducedVocabulary reduced;
    FutureInts tokens;  // Of the rows, for a logits processor.
  };

  // What one of the device's selections is for.
  struct Purpose {
    int sampling = -1;  // Padding has none.
    bool is_confidence = false;
  };

  Selector(Rank& rank, const SlotArrays& histories) : rank_(rank), histories_(histories), logits_(rank.device()) {}

  void plan_buffers(BufferPlan& plan, int columns) { plan.add_logits(logits_, kMostLogitRows, columns); }
  std::vector<Purpose> select(const Call& call, int* futures);
  // One for each sampling.
  static std::vector<Selection> in_order(std::vector<Selection> selections, std::span<const Purpose> purposes);

 private:
  void select_depth(const Call& call, int first_stream, int depth, Rows logits, int* futures,
                    std::vector<Purpose>& purposes);

  Rank& rank_;
  const SlotArrays& histories_;
  Scratch logits_;
};

}  // namespace outrider
