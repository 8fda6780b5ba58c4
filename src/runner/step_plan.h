#pragma once

#include <optional>
#include <vector>

#include "models/recurrent_cache.h"
#include "models/vision/tower.h"
#include "speculation/neural_proposer.h"

// What the engine tells the runners, and what it hears back. Plans hold no address, so every rank can be given the
// same.
namespace outrider {

// What has changed in the arrays that a runner keeps for each sequence's slot.
struct SlotUpdates {
  struct Entry {
    int slot = 0;
    int index = 0;
    int value = 0;
  };

  std::vector<Entry> blocks;  // Indexed as in a BlockTableView.
  std::vector<Entry> draft_blocks;
  std::vector<Entry> history;  // As in Penalties.
};

struct ForwardPass {
  ForwardBatch batch;
  std::vector<AdapterId> adapters;  // For each sequence.
  std::vector<int> taps;            // The layers whose inputs are kept, side by side.
  bool is_decoding = false;         // Whether it has no rows of a prompt.
  std::vector<ImageRun> images;
  bool keeps_routing = false;  // Whether each row's experts are kept, as taps are.
  // Of the launches that a pipeline holds at once, none is as many ahead of another as there are stages.
  std::uint64_t serial = 0;
};

struct TowerWork {
  TowerSlice slice;
  AdapterId adapter = 0;
};

// The first half of a step, which can be launched before the tokens of the step before it are known.
struct StepPlan {
  std::vector<StateCopy> copies;
  SlotUpdates updates;
  std::vector<TowerWork> tower;
  std::vector<DraftPass> drafts;
  std::optional<ForwardPass> forward;
};

// Some of the last forward pass's states: the inputs of consecutive taps for its rows, or else its output rows.
struct StateColumns {
  int first_tap = 0;
  int taps = 0;
  bool is_routing = false;  // The rows' experts instead.
};

// The second half: it selects tokens from a forward pass, accepts drafts, and gives draft heads their states.
struct SamplingPlan {
  struct Row {
    int output = 0;  // Among the forward pass's output rows.
    AdapterId adapter = 0;
  };

  // Of a tree that has branches.
  struct Path {
    DraftTree tree;
    int slot = 0;
    int position = 0;
  };

  struct KeptStates {
    AdapterId owner = 0;  // Of the proposer whose store they go to.
    StateColumns columns;
    std::vector<FutureInt> from;
    std::vector<int> to;
  };

  // For a client.
  struct StateRead {
    StateColumns columns;
    int first = 0;
    int rows = 0;
  };

  // Some of the output rows whose mean is a sequence's pooled state.
  struct Pool {
    int slot = 0;
    AdapterId adapter = 0;
    int first_output = 0;
    int outputs = 0;
    bool begins = false;  // Whether they are its first.
    int total = 0;        // In the sequence's last step, how many there have been.
  };

  std::uint64_t serial = 0;  // Of the forward pass.
  SlotUpdates updates;
  std::vector<Row> rows;  // Those that get logits.
  int columns = 0;        // The largest vocabulary among them.
  int picks = 0;          // The futures below this get their tokens.
  std::vector<DraftTree> trees;
  std::vector<DraftNode> nodes;
  std::vector<Path> paths;
  std::vector<RecurrentCache::Verified> drafted;  // The trees that have drafts.
  std::vector<KeptStates> kept;
  std::vector<StateRead> reads;
  std::vector<Pool> pools;
};

// How a row's token is selected. Only the first rank selects, so these are no part of a plan.
struct SlotSampling {
  int slot = 0;
  RowSampling row;
};

// A block of the cache, or a recurrent state.
struct CacheItem {
  int index = 0;
  bool is_state = false;
};

struct StepOutput {
  struct Draft {
    std::uint64_t id = 0;
    PassResult result;  // With a selection for each guess.
  };

  PassResult sampled;                      // With the seconds of the forward pass too.
  std::vector<std::vector<float>> states;  // For each StateRead.
  std::vector<Draft> drafts;
  std::vector<float> pooled;  // The pooler's outputs for each Pool that has a total.
  double tower_seconds = 0;
};

}  // namespace outrider
