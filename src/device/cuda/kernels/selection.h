#pragma once

#include <vector>

#include "device/cuda/kernels/launch.h"
#include "device/cuda/kernels/rows.h"
#include "device/draft_tree.h"
#include "device/selection.h"

namespace outrider::cuda {

// Weights are summed as integers, in these units. Such a sum is the same in any order and with any number of threads.
inline constexpr float kMassOfOne = 0x1p43F;
// No more weights than this can be summed so.
inline constexpr int kMostColumns = (1 << 21) - 1;

using Mass = unsigned long long;
// A score and its column in one integer. Larger is better, and so is the lower column among equal scores.
using Rank = unsigned long long;

struct SelectionResult;

// A RowSampling, in the device's memory. Padding has no width.
struct SelectionRow {
  float* logits = nullptr;
  // Room for an int for each of the widest row's columns, aligned for a Mass. It holds the penalties' counts, then a
  // histogram, and then a list of candidates.
  int* scratch = nullptr;
  int width = 0;
  int vocab_size = 0;
  DeviceSpan<std::uint32_t> grammatical;
  DeviceSpan<std::uint32_t> allowed;
  DeviceSpan<LogitBias> biases;
  bool penalizes = false;
  DeviceSpan<TokenId> history;
  int prompt_tokens = 0;
  DeviceSpan<TokenId> ahead;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  float temperature = 0;
  float min_p = 0;
  int top_k = 0;
  float top_p = 1;
  std::uint64_t seed = 0;
  FutureInt position;
  TokenId given = kNoToken;
  TypicalAcceptance typical;
  bool rank_choices = false;
  int future = kNoFuture;
  SelectionResult* result = nullptr;

  bool reports = false;
  bool normalizes = false;
  // Room for the scores to report, unless they are the edited logits. At most one is set.
  float* original = nullptr;
  float* processed = nullptr;
  DeviceSpan<TokenId> named;
  int alternatives = 0;       // The named tokens, or else that many of the best.
  int first_alternative = 0;  // Among those of all rows.
  Logprob* listed = nullptr;  // Where they go.
};

// Scores are as they stand in the row, and the best alternatives are in no order and have no rank.
struct SelectionResult {
  Selection::Failure failure = Selection::Failure::kNone;
  TokenId token = kNoToken;
  TokenId runner_up = kNoToken;
  float confidence = 0;
  float runner_up_confidence = 0;
  Logprob chosen;
  float best_score = 0;
  Mass mass = 0;  // Of all scores, relative to the best.
};

// A stage reads the row once. A row skips those that its options do not need.
enum class SelectionStage : int {
  kEdit,            // Applies masks, biases and penalties, and finds the best logit.
  kFilterBuckets,   // Finds the bucket of a histogram in which top-k or top-p ends.
  kFilterBoundary,  // Lists the candidates from there, and finds the last that stays.
  kDraw,
  kRunnerUp,
  kScore,         // Finds the total mass and the ranks to report, and the bucket in which the alternatives end.
  kAlternatives,  // Lists the candidates from there, and takes the best.
  kDone,
};

// What a row's blocks share, from one stage to the next.
struct SelectionProgress {
  SelectionStage stage = SelectionStage::kEdit;
  int arrivals = 0;
  int bucket = 0;
  int candidates = 0;
  Mass needed_in_bucket = 0;
  Rank best = 0;
  Rank best_original = 0;
  Rank boundary = 0;  // The filters drop what is below it.
  Rank winner = 0;    // These three are of merits.
  Rank runner_up = 0;
  Mass total = 0;
};

struct SelectionArgs {
  const SelectionRow* rows;
  SelectionProgress* progress;  // For each row, as it is constructed.
  int* futures;
  ReducedVocabulary reduced;
  int count;
  int widest;
};

struct AcceptArgs {
  const DraftTree* trees;
  const DeviceSpan<DraftNode>* nodes;
  int* futures;
  std::int64_t count;
};

struct KeepTopArgs {
  Rows scores;
  Rows logits;
  int count;
  float dropped;
};

// They depend on the number of rows and their width, and not on the rows' options.
std::vector<Launch> select_rows(const SelectionArgs& args, const GpuTraits& gpu);
Launch keep_top(const KeepTopArgs& args);
Launch accept_trees(const AcceptArgs& args);

}  // namespace outrider::cuda
