#pragma once

#include <map>
#include <optional>
#include <vector>

#include "engine/scheduling/scheduler.h"
#include "runner/step_plan.h"

namespace outrider {

// What the engine remembers of a step from its launch until it is committed.
struct Step {
  // A sequence's rows are its own tokens, and then its drafts.
  struct Entry {
    Sequence* sequence = nullptr;
    int rows = 0;  // Of its own tokens.
    int first_row = 0;
    int index = 0;  // Among the pass's sequences.
    // Its output rows are the consecutive ones from `skipped`.
    int skipped = 0;
    int outputs = 0;
    int first_output = 0;
    int first_scored = 0;  // The rows that score a token of the prompt.
    int scored = 0;
    bool is_last_chunk = false;
    int preemptions = 0;

    // Once it is sampled.
    int position = 0;         // Of its first row.
    int first_selection = 0;  // Those of the scored rows, and then of the tree's nodes.
    DraftTree tree;
    int first_read = 0;
    int unread = 0;  // The rows whose states its client has already, or does not want.
    int pooled = 0;  // Its place among the pooler's outputs.
  };

  std::vector<Entry> entries;
  std::uint64_t serial = 0;
  std::vector<std::shared_ptr<const AdapterWeights>> adapters;  // Later stages need them even if their sequences end.
  Work work;
  int rows = 0;
  std::map<std::vector<int>, int> first_taps;  // Where each reader's layers begin among the taps.
  std::vector<DraftNode> nodes;
};

}  // namespace outrider
