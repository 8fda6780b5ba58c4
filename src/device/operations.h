#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <variant>

#include "device/activation.h"
#include "device/buffer.h"
#include "device/draft_tree.h"
#include "device/forward_batch.h"
#include "device/recurrence.h"
#include "device/selection.h"
#include "device/sparse_operations.h"
#include "device/stream_operations.h"

// The operations that steps are made of. In each, the bits of a row's result depend on that row's own inputs alone:
// never on other rows, on where the cache holds a token, or on how the work was divided.
namespace outrider {

// A matrix in whatever layout suits the device that loaded it.
struct Weight {
  virtual ~Weight() = default;

  int inputs = 0;
  int outputs = 0;
  std::int64_t bytes = 0;
};

struct WeightUpdate {
  virtual ~WeightUpdate() = default;

  std::int64_t bytes = 0;
};

struct UpdatedRows {
  int first = 0;
  int count = 0;
  const WeightUpdate* update = nullptr;
};

struct CacheShape {
  int layers = 0;
  int kv_heads = 0;
  int head_dim = 0;
  DType dtype = DType::kFloat32;  // The 8-bit types get a scale for each key and each value.
  int query_heads = 0;            // Only for dividing the cache among ranks.
  // If not zero, only keys are stored, and a value is this many of its key's first features, though never all of them.
  int latent_dim = 0;

  int value_dim() const { return latent_dim > 0 ? latent_dim : head_dim; }
};

// Keys and values for numbered slots, in the device's own layout.
struct KvCache {
  virtual ~KvCache() = default;
};

struct NormOp {
  const float* weight = nullptr;  // On the device, like the bias. Either may be null.
  const float* bias = nullptr;
  float epsilon = 0;
  bool centered = false;  // Layer norm rather than RMS norm.
};

// output = activation(norm(input)). The output may be the input.
struct NormalizeOp {
  Rows input;
  NormOp norm;
  Activation activation = Activation::kNone;
  Rows output;
};

// output (+)= activation(norm(input) x weight + bias). The output may be the input. The input may be of the weight's
// `Device::input_type`, and an output that does not accumulate of another weight's.
struct LinearOp {
  Rows input;
  std::optional<NormOp> norm;
  const Weight* weight = nullptr;
  Activation activation = Activation::kNone;
  bool accumulate = false;
  Rows output;
  std::span<const UpdatedRows> updates;  // In order of their rows.
  float cap = 0;  // If not zero, an activated x becomes cap * tanh(x / cap). Not for a weight that is split by inputs.
};

// How a row's scores rank its experts and become their shares. By default the scores themselves rank, and the shares
// are their softmax.
struct Gating {
  // With the others, that function of each score is both its rank and its share.
  enum class Function : std::uint8_t { kSoftmax, kSigmoid, kSqrtSoftplus };

  Function function = Function::kSoftmax;
  const float* bias = nullptr;  // On the device. Added to each expert's rank, but not to its share.
  // Consecutive experts form equal groups, and a row chooses only within its best, which must hold enough experts.
  int groups = 1;
  int chosen_groups = 1;
  bool groups_by_best_two = false;       // Whether a group ranks by the sum of its best two, rather than by its best.
  float scale = 1;                       // Of the shares, after any renormalizing.
  const float* expert_scales = nullptr;  // On the device. A further factor for each expert's share.
};

// A mixture of experts. Each row goes to those that rank highest for it, the lowest ids among equals, and gets the sum
// of share * down(activation(up(input))) in order of id.
struct ExpertsOp {
  static constexpr int kMostExperts = 1024;

  // The experts' matrices have the same shapes. Those before and after one run may be null, and then add nothing.
  struct Expert {
    const Weight* up = nullptr;
    const Weight* down = nullptr;
  };

  // An adapter's changes to an expert. Either may be null.
  struct Update {
    const WeightUpdate* up = nullptr;
    const WeightUpdate* down = nullptr;
  };

  struct UpdatedRun {
    int first = 0;
    int count = 0;
    std::span<const Update> experts;  // One for each.
  };

  Rows input;
  Rows scores;  // A column for each expert.
  std::span<const Expert> experts;
  int chosen = 0;           // For each row.
  bool renormalize = true;  // Whether the shares of the chosen experts add up to one.
  Activation activation = Activation::kNone;
  bool accumulate = false;
  Rows output;
  Gating gating;
  std::span<const UpdatedRun> updates;  // In order of their rows.
  // If not empty, each row's `chosen` ids, which take the place of any ranking. One that is repeated counts so often.
  Rows listed;
  Rows routed;  // If not empty, it gets each row's `chosen` ids, in order.

  // The first expert that has matrices, and the one after the last.
  std::pair<int, int> held() const {
    const auto is_held = [](const Expert& expert) { return expert.up != nullptr; };
    const auto first = std::find_if(experts.begin(), experts.end(), is_held);
    return {first - experts.begin(), std::find_if_not(first, experts.end(), is_held) - experts.begin()};
  }
};

// Looks up each token's row, in a table whose first row is that of `first_token`.
struct EmbedOp {
  const Weight* table = nullptr;  // Loaded as a linear weight, so that a tied head shares it.
  FutureInts tokens;
  float scale = 1;
  Rows output;
  TokenId first_token = 0;
  bool clears = true;  // Whether a token that the table lacks gets zeros. Otherwise its row is left alone.
};

// For each position, amplitude * cos(position * frequency) for each frequency, and then the sines.
struct RotationOp {
  FutureInts positions;
  const float* frequencies = nullptr;  // On the device. There are half as many as the output is wide.
  float amplitude = 1;
  Rows output;
  int run = 1;  // Each position stands for the first of the last whole run of so many, which may be negative.
  // If given, on the device: a row has several positions, one for each axis, and this says which each frequency takes.
  const int* axes = nullptr;
};

constexpr int first_of_last_run(int position, int run) { return ((position + 1) / run - 1) * run; }

// Normalizes each head of a row, and rotates it as CacheWriteOp does. The output may be the input.
struct PositionHeadsOp {
  Rows input;
  int head_dim = 0;
  std::optional<NormOp> norm;
  bool norm_spans_heads = false;  // Whether each head has weights of its own. Then there is no bias.
  Rows rotation;
  int first_rotated = 0;
  bool interleaved = false;
  bool turns_back = false;
  Rows output;
};

// Multiplies each row by 1 + beta * ln(1 + floor(position / period)), which sharpens attention over a long context.
struct ScaleQueriesOp {
  FutureInts positions;
  float beta = 0;
  int period = 1;
  Rows queries;
};

// Normalizes and rotates queries (in place) and keys, head by head, and stores keys and values in the rows' slots.
struct CacheWriteOp {
  Rows queries;
  Rows keys;    // If they have no width, nothing is stored.
  Rows values;  // Not for a latent cache. They may be the keys.
  std::optional<NormOp> query_norm;
  std::optional<NormOp> key_norm;
  Rows rotation;  // For each row, n cosines and n sines that turn features i and i + n. May be empty.
  KvCache* cache = nullptr;
  int layer = 0;
  int first_row = 0;         // Of the batch.
  int first_rotated = 0;     // The feature of a head from which the rotation counts.
  bool interleaved = false;  // Whether it turns features 2i and 2i + 1 instead.
  const PagedBatch* batch = nullptr;
  int group = 0;  // Of layers, whose blocks it uses.
  std::optional<NormOp> value_norm;
};

// Each row attends to its sequence's cached tokens, its ancestors and itself. The output may be of a weight's
// `Device::input_type`, and its rows of padding are left alone.
struct AttentionOp {
  Rows queries;
  const KvCache* cache = nullptr;
  int layer = 0;
  float scale = 1;
  int window = 0;  // How many positions a row sees, itself included. Zero is all.
  Rows output;
  float cap = 0;                 // If not zero, a scaled score x becomes cap * tanh(x / cap).
  const float* sinks = nullptr;  // On the device. For each query head, a score that takes weight but has no value.
  const PagedBatch* batch = nullptr;
  int group = 0;
  Sight sight;
};

// target (+)= source. A target of one row accumulates all of the source's, in order. A copy may be of any one type.
struct CopyOp {
  Rows source;
  Rows target;
  bool accumulate = false;
};

// output (+)= input * activation(factors). Where there are fewer factors than features, each is for an equal run of
// them, and factors with a stride of zero serve every row. The output may be the input.
struct MultiplyOp {
  Rows input;
  Rows factors;
  Activation activation = Activation::kNone;
  bool accumulate = false;
  Rows output;
};

// The output may be the input.
struct ClampOp {
  Rows input;
  float least = 0;
  float most = 0;
  Rows output;
};

// Target row `to[i]`, or without those row i, becomes source row `from[i]` unless that is negative. They may be of any
// one type. Ascending rows may be gathered in place.
struct GatherOp {
  Rows source;
  FutureInts from;
  Rows target;
  std::span<const int> to;
};

// Sets integers in the device's memory, each at most once.
struct WriteIntsOp {
  struct Write {
    int* target = nullptr;
    int value = 0;
  };

  std::span<const Write> writes;
};

// Turns each row of logits, which it overwrites, into a Selection of its pass.
struct SelectOp {
  Rows logits;
  std::span<const RowSampling> rows;
  int* futures = nullptr;
  ReducedVocabulary reduced;
};

// Each score is for an equal run of its row's logits. Those of all but the `count` best scores, the first among equals,
// become kDropped. The scores may be the logits.
struct KeepTopOp {
  static constexpr float kDropped = -1e30F;  // A SelectOp takes only finite logits.

  Rows scores;
  int count = 0;
  Rows logits;
};

// Applies `accept_drafts` to each tree.
struct AcceptOp {
  std::span<const DraftTree> trees;
  std::span<const DraftNode> nodes;
  int* futures = nullptr;
};

// A branch has only borrowed its cache slot. This moves those that were accepted to their positions' own, in every
// layer.
struct KeepPathsOp {
  struct Path {
    DraftTree tree;
    BlockTableView table;
    int position = 0;  // The root's.
  };

  KvCache* cache = nullptr;  // May be null.
  std::span<const Path> paths;
  const int* futures = nullptr;
  int groups = 1;
  std::span<const PagedTensor> tensors;
};

using Operation = std::variant<AcceptOp, AttentionOp, CacheWriteOp, ClampOp, ConvolutionOp, CopyOp, EmbedOp, ExpertsOp,
                               GatedNormOp, GatherOp, KeepDraftsOp, KeepPathsOp, KeepTopOp, LinearOp, MultiplyOp,
                               NormalizeOp, RotationOp, ScaleQueriesOp, ScanOp, SelectOp, WriteIntsOp,
                               // On paged tensors.
                               DilatedConvolutionOp, HashNgramsOp, IndexOp, PagedWriteOp, PoolOp, SparseAttentionOp,
                               // On streams and heads.
                               GateStreamsOp, PositionHeadsOp, ReadStreamsOp, WeighStreamsOp, WriteStreamsOp>;

}  // namespace outrider
