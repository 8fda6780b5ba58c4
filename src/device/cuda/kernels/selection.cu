#include <algorithm>

#include "device/cuda/kernels/selection.h"
#include "device/cuda/kernels/selection_edits.h"
#include "device/cuda/kernels/selection_team.h"

// A row of logits becomes a token in a few stages. In each, the row's blocks sweep their slices, and the last of them
// concludes it. A launch takes every row through its own next stage, so launches need not know the rows' options.
namespace outrider::cuda {
namespace {

using Stage = SelectionStage;

// Enough for filters, a draw and log-probabilities. In the last launch, one block does any stages that remain.
constexpr int kSplitLaunches = 6;
// With more, a thread would have too few registers.
constexpr int kSelectionThreads = 768;
// A narrower slice would have fewer scores to sweep than buckets to merge.
constexpr int kFewestSliceColumns = kBuckets;
static_assert(2 * kFewestSliceColumns * sizeof(int) >= kBuckets * sizeof(Mass), "a split row's scratch is too small");

class RowSelector {
 public:
  __device__ __forceinline__ RowSelector(const SelectionArgs& args, const SelectionRow& row,
                                         SelectionProgress& progress, bool is_alone)
      : args_(args), row_(row), progress_(progress), team_(row, progress, is_alone) {}

  // Returns whether this block is to conclude the stage.
  __device__ __forceinline__ bool sweep(Stage stage) const {
    if (stage == Stage::kEdit) edit();
    if (stage == Stage::kDraw) draw();
    if (stage == Stage::kRunnerUp) seek_runner_up();
    if (stage == Stage::kScore) score();
    if (stage == Stage::kFilterBuckets) team_.fill_buckets(row_.logits, filter());
    if (stage == Stage::kFilterBoundary) team_.list_candidates(row_.logits, filter());
    if (stage == Stage::kAlternatives) team_.list_candidates(reported(), alternatives());
    return team_.arrives_last();
  }

  // Concludes a stage, and prepares the next one, which it returns.
  __device__ __forceinline__ Stage advance(Stage swept) const {
    Stage stage = conclude(swept);
    if (stage == Stage::kDraw && is_typical()) stage = take(row_.typical.draft);
    if (stage == Stage::kScore) prepare_report();
    if (stage == Stage::kFilterBuckets || (stage == Stage::kScore && lists_best())) team_.prepare_search();
    return stage;
  }

 private:
  __device__ __forceinline__ Stage conclude(Stage stage) const {
    if (stage == Stage::kEdit) return conclude_edits();
    if (stage == Stage::kFilterBuckets) return conclude_filter_buckets();
    if (stage == Stage::kFilterBoundary) return conclude_filter_boundary();
    if (stage == Stage::kDraw) return choose(progress_.winner);
    if (stage == Stage::kRunnerUp) return conclude_runner_up();
    return stage == Stage::kScore ? conclude_scores() : conclude_alternatives();
  }

  // Afterwards the whole block sees the change.
  template <typename Change>
  __device__ __forceinline__ void record(const Change& change) const {
    __syncthreads();
    if (thread_index() == 0) change(*row_.result);
    __syncthreads();
  }

  __device__ __forceinline__ TokenId token_of(int column) const { return args_.reduced.token_of(column); }
  __device__ __forceinline__ bool is_drawn() const { return row_.temperature > 0; }
  __device__ __forceinline__ bool has_top_k() const { return row_.top_k > 0 && row_.top_k < row_.width; }
  __device__ __forceinline__ bool lists_best() const { return row_.named.size == 0 && row_.alternatives > 0; }

  __device__ __forceinline__ Weights weights() const {
    if (!is_drawn()) return {score_of(progress_.best), 1, 0, 0};
    return {score_of(progress_.best), 1 / row_.temperature, fminf(row_.min_p, 1), progress_.boundary};
  }

  __device__ __forceinline__ Merits merits() const {
    return {weights(), is_drawn(), is_drawn() ? noise::key(row_.seed, row_.position.resolve(args_.futures)) : 0};
  }

  __device__ __forceinline__ void edit() const {
    const LogitEditor::Best best = LogitEditor(args_, row_, team_.slice(row_.logits)).edit();
    team_.raise(progress_.best, best.edited);
    team_.raise(progress_.best_original, best.original);
    if (thread_index() == 0 && block_index() == 0) *row_.result = {};
  }

  __device__ __forceinline__ Stage conclude_edits() const {
    const Rank best = progress_.best;
    if (best == kNotFinite) return fail(Selection::Failure::kNotFinite);
    if (row_.given != kNoToken) return take(row_.given);
    if (best <= rank_of(kForbidden, 0)) return fail(Selection::Failure::kAllForbidden);
    if (!is_drawn()) return choose(rank_of(1, column_of(best)));
    return has_top_k() || row_.top_p < 1 ? Stage::kFilterBuckets : Stage::kDraw;
  }

  __device__ __forceinline__ Stage fail(Selection::Failure failure) const {
    record([&](SelectionResult& result) { result.failure = failure; });
    return Stage::kDone;
  }

  __device__ __forceinline__ Stage take(TokenId token) const {
    record([&](SelectionResult& result) { result.token = token; });
    return row_.reports ? Stage::kScore : Stage::kDone;
  }

  __device__ __forceinline__ Stage choose(Rank winner) const {
    if (!row_.rank_choices) return take(token_of(column_of(winner)));
    record([&](SelectionResult& /*result*/) { progress_.winner = winner; });
    return Stage::kRunnerUp;
  }

  __device__ __forceinline__ Cutoff filter() const { return {weights(), has_top_k() ? row_.top_k : 0}; }

  __device__ __forceinline__ Mass nucleus_of(Mass total) const {
    return Larger{}(static_cast<Mass>(static_cast<double>(fmaxf(row_.top_p, 0)) * static_cast<double>(total)), Mass{1});
  }

  __device__ __forceinline__ Stage conclude_filter_buckets() const {
    team_.find_bucket([&](const Histogram& histogram) {
      return has_top_k() ? static_cast<Mass>(row_.top_k) : nucleus_of(histogram.total());
    });
    return Stage::kFilterBoundary;
  }

  // All that top-k keeps is among the candidates, so top-p can follow at once.
  __device__ __forceinline__ Stage conclude_filter_boundary() const {
    const Scores candidates = team_.candidates(row_.logits);
    Weights kept = weights();
    // Tokens that tie with the last one stay too.
    if (has_top_k()) kept.boundary = find_nth_best(candidates, row_.top_k) & ~Rank{kColumnMask};
    if (row_.top_p < 1) {
      const Mass needed = has_top_k() ? nucleus_of(kept.total(candidates)) : progress_.needed_in_bucket;
      kept.boundary =
          find_boundary(candidates, needed, [&](int column, float logit) { return mass_of(kept(column, logit)); });
    }
    record([&](SelectionResult& /*result*/) { progress_.boundary = kept.boundary; });
    return Stage::kDraw;
  }

  // This is rare, so one block reads the whole row.
  __device__ __forceinline__ bool is_typical() const {
    const TypicalAcceptance rule = row_.typical;
    if (rule.draft < 0 || rule.draft >= row_.width) return false;
    const Scores logits{row_.logits, 0, row_.width};
    const Weights weight_of = weights();
    const float draft_weight = weight_of(rule.draft, row_.logits[rule.draft]);
    const float unit = share_of(1, weight_of.total(logits));
    // A term can be slightly negative, which wraps around and back.
    const auto entropy = static_cast<long long>(logits.sum([&](int column, float logit) {
      const float probability = weight_of(column, logit) * unit;
      return static_cast<Mass>(static_cast<long long>(-probability * logf(probability + 1e-5F) * kMassOfOne));
    }));
    return draft_weight * unit > fminf(rule.threshold, rule.alpha * expf(-static_cast<float>(entropy) / kMassOfOne));
  }

  __device__ __forceinline__ void draw() const {
    const Merits merit = merits();
    // Doubles are slow. A token that cannot reach the likeliest one's merit, with room for rounding, needs none.
    const int likeliest = column_of(progress_.best);
    const float bar = merit(likeliest, token_of(likeliest), merit.weights.best) * 0.99F;
    const Rank winner = team_.slice(row_.logits).best([&](int column, float logit) {
      const TokenId token = token_of(column);
      const bool has_chance = merit.weights(column, logit) >= bar * merit.least_divisor(token);
      return has_chance ? rank_of(merit(column, token, logit), column) : 0;
    });
    team_.raise(progress_.winner, winner);
  }

  __device__ __forceinline__ void seek_runner_up() const {
    const Merits merit = merits();
    const int winner = column_of(progress_.winner);
    const float most = score_of(progress_.winner);
    Mass total = 0;
    const Rank second = team_.slice(row_.logits).best([&](int column, float logit) {
      const float value = merit(column, token_of(column), logit);
      total += mass_of(value / most);
      return column != winner && value > 0 ? rank_of(value, column) : 0;
    });
    team_.raise(progress_.runner_up, second);
    team_.add(progress_.total, reduce_block(total, Add{}));
  }

  __device__ __forceinline__ Stage conclude_runner_up() const {
    record([&](SelectionResult& result) {
      result.confidence = share_of(1, progress_.total);
      if (progress_.runner_up == 0) return;
      result.runner_up = token_of(column_of(progress_.runner_up));
      result.runner_up_confidence =
          share_of(score_of(progress_.runner_up) / score_of(progress_.winner), progress_.total);
    });
    return take(token_of(column_of(progress_.winner)));
  }

  __device__ __forceinline__ const float* reported() const {
    return row_.original != nullptr ? row_.original : row_.processed != nullptr ? row_.processed : row_.logits;
  }

  __device__ __forceinline__ float processed(const Weights& weight_of, int column, float logit) const {
    return weight_of(column, logit) > 0 ? logit / row_.temperature : kForbidden;
  }

  __device__ __forceinline__ Cutoff alternatives() const {
    return {{row_.result->best_score, 1, 0, 0}, row_.alternatives};
  }

  // The chosen token is number -1, and the named ones follow.
  __device__ __forceinline__ Logprob& entry(int index) const {
    return index < 0 ? row_.result->chosen : row_.listed[index];
  }

  __device__ __forceinline__ void prepare_report() const {
    for (int i = thread_index() - 1; i < row_.named.size; i += block_threads()) {
      const TokenId token = i < 0 ? row_.result->token : row_.named.data[i];
      float own = kForbidden;
      if (token >= 0 && token < row_.width)
        own = row_.processed != nullptr ? processed(weights(), token, row_.logits[token]) : reported()[token];
      entry(i) = {token, own, 0};
    }
    if (thread_index() != 0) return;
    const float best = score_of(row_.original != nullptr ? progress_.best_original : progress_.best);
    row_.result->best_score = row_.processed != nullptr ? best / row_.temperature : best;
  }

  __device__ __forceinline__ void score() const {
    if (float* const target = row_.processed; target != nullptr) {
      const Weights weight_of = weights();
      team_.slice(row_.logits).for_each([&](int column, float logit) {
        target[column] = processed(weight_of, column, logit);
      });
      __syncthreads();
    }
    const Scores scores = team_.slice(reported());
    if (row_.normalizes) team_.add(row_.result->mass, alternatives().weights.total(scores));
    for (int i = -1; i < row_.named.size; ++i) {
      const float own = entry(i).logprob;
      const Mass as_good = scores.sum([&](int /*column*/, float score) { return Mass{score >= own}; });
      team_.add(entry(i).rank, static_cast<int>(as_good));
    }
    if (lists_best()) team_.fill_buckets(scores.row, alternatives());
  }

  __device__ __forceinline__ Stage conclude_scores() const {
    if (!lists_best()) return Stage::kDone;
    team_.find_bucket([&](const Histogram& /*histogram*/) { return static_cast<Mass>(row_.alternatives); });
    return Stage::kAlternatives;
  }

  __device__ __forceinline__ Stage conclude_alternatives() const {
    const Scores candidates = team_.candidates(reported());
    const Rank boundary = find_nth_best(candidates, row_.alternatives);
    int* listed = shared_at<int>(0);
    record([&](SelectionResult& /*result*/) { *listed = 0; });
    candidates.for_each([&](int column, float score) {
      if (rank_of(score, column) >= boundary) row_.listed[atomicAdd(listed, 1)] = {column, score, 0};
    });
    return Stage::kDone;
  }

  const SelectionArgs& args_;
  const SelectionRow& row_;
  SelectionProgress& progress_;
  RowTeam team_;
};

struct StageArgs {
  SelectionArgs selection;
  std::int64_t finishes;  // Whether this launch is the last.
};

__global__ void __launch_bounds__(kSelectionThreads, 1) select_kernel(const StageArgs args) {
  const SelectionRow& row = args.selection.rows[blockIdx.y];
  SelectionProgress& progress = args.selection.progress[blockIdx.y];
  Stage stage = progress.stage;
  if (row.width == 0 || stage == Stage::kDone) return;
  for (bool is_alone = gridDim.x == 1;; is_alone = true) {
    const RowSelector selector(args.selection, row, progress, is_alone);
    if (!selector.sweep(stage)) return;
    stage = selector.advance(stage);
    if (stage == Stage::kDone || args.finishes == 0) break;
    __syncthreads();
  }
  if (thread_index() != 0) return;
  progress.stage = stage;
  if (stage != Stage::kDone || row.future == kNoFuture) return;
  args.selection.futures[row.future] = row.result->token;
  if (row.rank_choices) args.selection.futures[row.future + 1] = row.result->runner_up;
}

// A block takes a row.
__global__ void __launch_bounds__(kSelectionThreads, 1) keep_top_kernel(const KeepTopArgs args) {
  const float* scores = args.scores.row(block_index());
  const Rank last = find_nth_best({scores, 0, args.scores.width}, args.count);
  __syncthreads();
  const int each = args.logits.width / args.scores.width;
  for (int column = thread_index(); column < args.logits.width; column += block_threads()) {
    if (rank_of(scores[column / each], column / each) < last) args.logits.row(block_index())[column] = args.dropped;
  }
}

// A thread takes a tree.
__global__ void __launch_bounds__(kWarp) accept_kernel(const AcceptArgs args) {
  const int index = block_index() * kWarp + thread_index();
  if (index < args.count) accept_drafts(args.trees[index], args.nodes->data, args.futures);
}

}  // namespace

std::vector<Launch> select_rows(const SelectionArgs& args, const GpuTraits& gpu) {
  const int blocks = std::max(std::min(gpu.multiprocessors / args.count, args.widest / kFewestSliceColumns), 1);
  const int threads = std::min(threads_for_row(blocks > 1 ? args.widest / blocks : args.widest / 4), kSelectionThreads);
  std::vector<Launch> launches;
  for (int left = blocks > 1 ? kSplitLaunches : 1; left > 0; --left)
    launches.emplace_back(&select_kernel, dim3(blocks, args.count), threads, kRankingBytes, StageArgs{args, left == 1});
  return launches;
}

Launch keep_top(const KeepTopArgs& args) {
  return {&keep_top_kernel, dim3(args.logits.count), std::min(threads_for_row(args.logits.width), kSelectionThreads),
          kRankingBytes, args};
}

Launch accept_trees(const AcceptArgs& args) {
  return {&accept_kernel, dim3(divide_up(static_cast<int>(args.count), kWarp)), kWarp, 0, args};
}

}  // namespace outrider::cuda
