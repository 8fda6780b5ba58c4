#pragma once

#include <any>
#include <limits>
#include <span>
#include <vector>

#include "device/activation.h"
#include "device/buffer.h"
#include "device/draft_tree.h"
#include "device/forward_batch.h"

// The operations of layers that keep a state of fixed size for each sequence. Every token takes the same step of the
// plain recurrence, so no bit depends on where a prompt was cut. A state cannot be cut back, so drafts leave it alone,
// and record what they would have done to it.
namespace outrider {

// A causal convolution, which keeps its last inputs, and then a scan, which keeps a matrix for each head.
struct RecurrentShape {
  static constexpr int kLargestKey = 256;
  static constexpr int kTile = 32;  // A head's matrix is padded to whole tiles, and laid out as the device likes.

  int channels = 0;
  int taps = 1;
  int heads = 0;
  int key_heads = 0;  // Consecutive heads share a key and a query.
  int key_dim = 0;
  int value_dim = 0;

  constexpr int key_width() const { return key_heads * key_dim; }
  constexpr int value_width() const { return heads * value_dim; }
  constexpr int key_head_of(int head) const { return head / (heads / key_heads); }
  constexpr int key_tiles() const {
    return key_dim <= 2 * kTile ? (key_dim + kTile - 1) / kTile : key_dim <= 4 * kTile ? 4 : 8;
  }
  constexpr int value_tiles() const { return (value_dim + kTile - 1) / kTile; }
  constexpr int head_floats() const { return key_tiles() * value_tiles() * kTile * kTile; }

  // A state has the heads' matrices, and then the last inputs from the oldest on.
  constexpr int history_offset() const { return heads * head_floats(); }
  constexpr int state_floats() const { return (history_offset() + (taps - 1) * channels + kTile - 1) / kTile * kTile; }
  // A draft's record has its inputs, its keys, the values that it writes under them, and each head's decay.
  constexpr int keys_offset() const { return channels; }
  constexpr int writes_offset() const { return keys_offset() + key_width(); }
  constexpr int decays_offset() const { return writes_offset() + value_width(); }
  constexpr int record_floats() const { return decays_offset() + heads; }
};

// One layer's part of every state, and of every record.
struct RecurrentLayer {
  RecurrentShape shape;
  Rows states;   // Each begins on a cache line.
  Rows records;  // Empty if no draft will be kept.
};

// The order in which a batch's rows go through their sequences' states.
class RecurrentBatch {
 public:
  static constexpr int kNoRecord = -1;

  // A row reads the state that the last visit to advance has left.
  struct Visit {
    int row = 0;
    int record = kNoRecord;
    bool restarts = false;  // Instead, it reads the sequence's own state.
    bool advances = false;
    bool is_kept = false;  // What it leaves is the sequence's own state.
    bool may_save = false;
  };

  // One for each sequence.
  struct Run {
    int state = 0;
    FutureInt position;  // Of its first row. At zero the state is taken to be empty.
    int first_row = 0;
    int kept_rows = 0;
    int chain_rows = 0;
    int rows = 0;
    int first_record = 0;  // Those of the rows that are not kept, in order.
    int first_visit = 0;
    int visits = 0;
    int first_save = 0;
    int saves = 0;

    // Where the state after a row of the chain is to be copied, or kNoState.
    constexpr int save_after(int row, const StateSave* all, const int* futures) const {
      for (int i = first_save; i < first_save + saves; ++i) {
        if (all[i].position.resolve(futures) == position.resolve(futures) + row - first_row) return all[i].state;
      }
      return kNoState;
    }
  };

  struct Row {
    int run = PagedBatch::kPadding;
    int parent = 0;  // The rows before a run's first stand for its history.
  };

  explicit RecurrentBatch(const PagedBatch& batch);

  std::span<const Run> runs() const { return runs_; }
  std::span<const Row> rows() const { return rows_; }
  std::span<const Visit> visits() const { return visits_; }
  std::span<const StateSave> saves() const { return saves_; }
  int records() const { return records_; }
  const int* futures() const { return futures_; }
  // For what a device works out once for all the layers.
  std::any& memo() const { return memo_; }

 private:
  bool may_save(const Run& run, int row) const;
  void visit_drafts(const Run& run);

  std::vector<Run> runs_;
  std::vector<Row> rows_;
  std::vector<Visit> visits_;
  std::vector<StateSave> saves_;
  int records_ = 0;
  const int* futures_;
  mutable std::any memo_;
};

// output = activation(bias + the sum of each tap's weight times its input), for each channel. The last tap is on the
// row itself. The output must not be the input, and its rows of padding are left alone.
struct ConvolutionOp {
  Rows input;
  const float* weights = nullptr;  // On the device, as [tap][channel].
  const float* bias = nullptr;     // May be null.
  Activation activation = Activation::kNone;
  Rows output;
  RecurrentLayer layer;
  const RecurrentBatch* batch = nullptr;
};

// Each head's matrix S decays by exp(rate * step), and then gains key x write. The output is query . S + skip * value.
//
//   Mamba-2:         write = step * value
//   Gated DeltaNet:  write = sigmoid(strength) * (value - key . S), with keys of length 1 and queries of 1 / sqrt(dim)
struct ScanOp {
  static constexpr float kLengthEpsilon = 1e-6F;

  Rows input;                         // Queries, keys and values.
  Rows steps;                         // For each head. They get their bias, softplus and the limits.
  Rows strengths;                     // For each head. Empty for Mamba-2.
  const float* parameters = nullptr;  // On the device: each head's bias, then each one's rate, and then its skip.
  float least_step = 0;
  float most_step = std::numeric_limits<float>::infinity();
  Rows output;  // Its rows of padding are left alone.
  RecurrentLayer layer;
  const RecurrentBatch* batch = nullptr;
};

// Takes the states through the records of the drafts that were accepted.
struct KeepDraftsOp {
  struct Path {
    DraftTree tree;
    RecurrentBatch::Run run;  // Its last kept row is the root, and its position is no future any more.

    constexpr int record(int step, const int* futures) const { return run.first_record + futures[tree.node(step)] - 1; }
    constexpr int save_after(int step, const StateSave* all, const int* futures) const {
      return run.save_after(run.first_row + run.kept_rows - 1 + step, all, futures);
    }
  };

  std::span<const RecurrentLayer> layers;
  std::span<const Path> paths;
  std::span<const StateSave> saves;
  const int* futures = nullptr;
};

// An RMS norm within each group of features, and a product with activation(gates), in either order. The output may be
// the input.
struct GatedNormOp {
  Rows input;
  Rows gates;
  Activation activation = Activation::kSilu;
  bool gates_first = false;
  int group = 0;
  const float* weight = nullptr;  // On the device.
  bool shares_weight = false;     // Whether that is of one group, and serves all.
  float epsilon = 0;
  Rows output;
};

}  // namespace outrider
