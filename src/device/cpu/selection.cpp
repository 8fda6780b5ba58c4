#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "device/cpu/operations.h"

namespace outrider::cpu {
namespace {

constexpr float kForbidden = -std::numeric_limits<float>::infinity();
constexpr float kLargest = std::numeric_limits<float>::max();

// The `count` best of `scores`, best first and the lowest id among equals, without sorting the rest.
std::vector<Logprob> best_scores(std::span<const float> scores, std::size_t count) {
  const auto better = [](const Logprob& a, const Logprob& b) {
    return a.logprob != b.logprob ? a.logprob > b.logprob : a.token < b.token;
  };
  std::vector<Logprob> heap;
  if (count == 0) return heap;
  TokenId token = 0;
  for (; heap.size() < std::min(count, scores.size()); ++token) heap.push_back({token, scores[token]});
  std::ranges::make_heap(heap, better);
  for (float worst = heap.front().logprob; token < std::ssize(scores); ++token) {
    if (scores[token] <= worst) continue;
    std::ranges::pop_heap(heap, better);
    heap.back() = {token, scores[token]};
    std::ranges::push_heap(heap, better);
    worst = heap.front().logprob;
  }
  std::ranges::sort_heap(heap, better);
  return heap;
}

// Turns one row of logits into a token.
class RowSelector {
 public:
  RowSelector(const FloatKernels& kernels, const SelectOp& op, const RowSampling& row, std::span<float> logits,
              Context::PerThread& scratch)
      : kernels_(kernels),
        op_(op),
        row_(row),
        counts_(scratch.counts),
        logits_(logits),
        width_(static_cast<int>(logits.size())),
        weights_(scratch.floats.reserve<float>(2 * logits.size()), logits.size()),
        original_(weights_.data() + logits.size(), logits.size()) {}

  Selection select() {
    if (!std::isfinite(kernels_.largest_magnitude(logits_.data(), width_)))
      return {.failure = Selection::Failure::kNotFinite};
    if (row_.given != kNoToken) return {.token = row_.given, .scores = report(logits_, row_.given)};
    forbid_all_but(row_.grammatical);
    const bool reports_original = row_.report && !row_.report->processed;
    if (reports_original) std::ranges::copy(logits_, original_.begin());

    apply_edits();
    if (row_.penalties) penalize(*row_.penalties);
    best_ = kernels_.maximum(logits_.data(), width_);
    if (best_ == kForbidden) return {.failure = Selection::Failure::kAllForbidden};
    Selection selection = row_.temperature > 0 ? sample() : take_best();
    if (row_.report) selection.scores = report(reports_original ? original_ : processed_logits(), selection.token);
    return selection;
  }

 private:
  TokenId token_of(int column) const { return op_.reduced.token_of(column); }
  bool is_reduced() const { return op_.reduced.tokens != nullptr; }

  template <typename Predicate>
  void forbid_tokens(const Predicate& is_forbidden) {
    for (int column = 0; column < width_; ++column) {
      if (is_forbidden(token_of(column))) logits_[column] = kForbidden;
    }
  }

  void forbid_all_but(std::span<const std::uint32_t> mask) {
    if (mask.empty()) return;
    if (is_reduced()) return forbid_tokens([&](TokenId token) { return !has_token(mask, token); });
    for (int token = 0; token < width_; token += 32) {
      const std::uint32_t word = token / 32 < std::ssize(mask) ? mask[token / 32] : 0;
      const std::span<float> logits = logits_.subspan(token, std::min(32, width_ - token));
      if (word == 0) std::ranges::fill(logits, kForbidden);
      for (std::uint32_t forbidden = word == 0 ? 0 : ~word; forbidden != 0; forbidden &= forbidden - 1) {
        if (const int bit = std::countr_zero(forbidden); bit < std::ssize(logits)) logits[bit] = kForbidden;
      }
    }
  }

  void apply_edits() {
    if (is_reduced()) {
      forbid_tokens([&](TokenId token) { return token >= row_.vocab_size; });
    } else {
      std::fill(logits_.begin() + std::min(row_.vocab_size, width_), logits_.end(), kForbidden);
    }
    forbid_all_but(row_.allowed);
    for (const auto [token, bias] : row_.biases) {
      if (const int column = op_.reduced.column_of(token, width_); column >= 0) logits_[column] += bias;
    }
  }

  void penalize(const Penalties& penalties) {
    const auto for_each_seen = [&](const auto& visit) {
      for (int i = 0; i < penalties.tokens + std::ssize(penalties.ahead); ++i) {
        const TokenId token = i < penalties.tokens
                                  ? penalties.history[i]
                                  : future_token(penalties.ahead[i - penalties.tokens]).resolve(op_.futures);
        if (const int column = op_.reduced.column_of(token, width_); column >= 0)
          visit(column, i < penalties.prompt_tokens);
      }
    };
    // Twice the count in the output, plus one for a token of the prompt.
    int* counts = counts_.reserve<int>(width_);
    for_each_seen([&](int column, bool in_prompt) { counts[column] = in_prompt ? 1 : counts[column] + 2; });
    for_each_seen([&](int column, bool /*in_prompt*/) {
      const int seen = std::exchange(counts[column], 0);
      float& logit = logits_[column];
      if (seen == 0 || logit == kForbidden) return;
      // An extreme penalty must not overflow into an infinity.
      logit = logit > 0 ? logit / penalties.repetition : logit * penalties.repetition;
      logit = std::isnan(logit) ? 0 : std::clamp(logit, -kLargest / 4, kLargest / 4);
      if (const int count = seen / 2; count > 0)
        logit -= penalties.frequency * static_cast<float>(count) + penalties.presence;
    });
  }

  Selection take_best() {
    const int column = kernels_.find(logits_.data(), width_, best_);
    Selection selection{.token = token_of(column)};
    if (!row_.rank_choices) return selection;
    const double total = kernels_.exponentiate(logits_.data(), width_, best_, 1, weights_.data());
    selection.confidence = static_cast<float>(1 / total);
    weights_[column] = 0;
    if (const float second = kernels_.maximum(weights_.data(), width_); second > 0) {
      selection.runner_up = token_of(kernels_.find(weights_.data(), width_, second));
      selection.runner_up_confidence = static_cast<float>(second / total);
    }
    return selection;
  }

  // Filters set the weights of the tokens that they drop to zero. The best token's weight is exactly 1.
  Selection sample() {
    kernels_.exponentiate(logits_.data(), width_, best_, 1 / row_.temperature, weights_.data());
    if (row_.min_p > 0) drop_where([&](int column) { return weights_[column] < row_.min_p; });
    if (row_.top_k > 0 && row_.top_k < width_) {
      const float least = best_scores(logits_, row_.top_k).back().logprob;
      drop_where([&](int column) { return logits_[column] < least; });
    }
    if (row_.top_p < 1) keep_nucleus();
    if (row_.typical && is_typical(*row_.typical)) return {.token = row_.typical->draft};
    return draw();
  }

  template <typename Predicate>
  void drop_where(const Predicate& dropped) {
    for (int column = 0; column < width_; ++column) weights_[column] = dropped(column) ? 0 : weights_[column];
  }

  // Finds the boundary in a histogram of the weights, and sorts only the tokens in its bucket.
  void keep_nucleus() {
    constexpr int kShift = 19;  // Sixteen buckets to a power of two.
    const auto bucket_of = [&](int column) { return std::bit_cast<std::uint32_t>(weights_[column]) >> kShift; };
    std::array<double, (0x3f800000 >> kShift) + 1> mass{};
    double total = 0;
    for (int column = 0; column < width_; ++column) {
      if (weights_[column] > 0) mass[bucket_of(column)] += weights_[column];
    }
    for (const double part : mass) total += part;
    double droppable = (1 - double{row_.top_p}) * total;
    std::uint32_t boundary = 0;
    for (; boundary + 1 < mass.size() && mass[boundary] <= droppable; ++boundary) droppable -= mass[boundary];

    std::vector<int> undecided;
    for (int column = 0; column < width_; ++column) {
      if (bucket_of(column) == boundary) undecided.push_back(column);
    }
    drop_where([&](int column) { return bucket_of(column) < boundary; });
    std::ranges::sort(undecided,
                      [&](int a, int b) { return logits_[a] != logits_[b] ? logits_[a] < logits_[b] : a > b; });
    if (boundary + 1 == mass.size()) undecided.pop_back();  // The best token always stays.
    for (const int column : undecided) {
      if ((droppable -= weights_[column]) < 0) break;
      weights_[column] = 0;
    }
  }

  bool is_typical(const TypicalAcceptance& rule) const {
    double total = 0;
    double entropy = 0;
    for (const float weight : weights_) total += weight;
    for (const float weight : weights_) {
      if (weight > 0) entropy -= weight / total * std::log(weight / total + 1e-5);
    }
    return weights_[rule.draft] / total > std::min<double>(rule.threshold, rule.alpha * std::exp(-entropy));
  }

  Selection draw() const {
    const std::uint64_t key = noise::key(row_.seed, row_.position.resolve(op_.futures));
    Selection selection;
    double first = 0;
    double second = 0;
    double total = 0;
    // As -log(u) >= 1 - u, most tokens can be seen to lose without taking the logarithm.
    double bar = 0;
    for (int column = 0; column < width_; ++column) {
      const double weight = weights_[column];
      if (weight == 0) continue;
      const TokenId token = token_of(column);
      const double uniform = noise::uniform(key, token);
      if (weight < bar * (1 - uniform)) continue;
      const double score = weight / -std::log(uniform);
      total += score;
      if (score > first) {
        second = std::exchange(first, score);
        selection.runner_up = std::exchange(selection.token, token);
      } else if (score > second) {
        second = score;
        selection.runner_up = token;
      }
      // Ranking also needs the runner-up, and the scores that add noticeably to the total.
      bar = row_.rank_choices ? std::min(second, first / 64) : first;
    }
    if (!row_.rank_choices) return {.token = selection.token};
    selection.confidence = static_cast<float>(first / total);
    selection.runner_up_confidence = static_cast<float>(second / total);
    return selection;
  }

  std::span<float> processed_logits() {
    for (int column = 0; row_.temperature > 0 && column < width_; ++column) {
      logits_[column] = weights_[column] > 0 ? logits_[column] / row_.temperature : kForbidden;
    }
    return logits_;
  }

  TokenLogprobs report(std::span<const float> scores, TokenId token) {
    float best = 0;
    double log_total = 0;
    if (row_.report->normalized) {
      best = kernels_.maximum(scores.data(), width_);
      log_total = std::log(kernels_.exponentiate(scores.data(), width_, best, 1, weights_.data()));
    }
    const auto reported = [&](float score) { return static_cast<float>(double{score} - best - log_total); };
    const auto ranked = [&](TokenId chosen) {
      const auto rank = std::ranges::count_if(scores, [own = scores[chosen]](float score) { return score >= own; });
      return Logprob{chosen, reported(scores[chosen]), static_cast<int>(rank)};
    };
    TokenLogprobs result{ranked(token)};
    std::ranges::transform(row_.report->tokens, std::back_inserter(result.top), ranked);
    if (!result.top.empty()) return result;
    result.top = best_scores(scores, row_.report->alternatives);
    for (int i = 0; i < std::ssize(result.top); ++i) {
      result.top[i] = {result.top[i].token, reported(result.top[i].logprob), i + 1};
    }
    return result;
  }

  const FloatKernels& kernels_;
  const SelectOp& op_;
  const RowSampling& row_;
  Workspace& counts_;
  std::span<float> logits_;
  int width_;
  std::span<float> weights_;
  std::span<float> original_;
  float best_ = 0;
};

}  // namespace

void run(Context& context, const SelectOp& op) {
  const std::size_t first = context.selections.size();
  context.selections.resize(first + op.rows.size());
  context.pool.run(op.logits.count, [&](int index, int thread) {
    const RowSampling& row = op.rows[index];
    if (row.columns == 0) return;
    const std::span<float> logits(op.logits.row(index), std::min(op.logits.width, row.columns));
    Selection& selection = context.selections[first + index];
    selection = RowSelector(context.kernels, op, row, logits, context.per_thread[thread]).select();
    if (row.future == kNoFuture) return;
    op.futures[row.future] = selection.token;
    if (row.rank_choices) op.futures[row.future + 1] = selection.runner_up;
  });
}

void run(Context& context, const KeepTopOp& op) {
  if (op.count >= op.scores.width) return;
  const std::ptrdiff_t each = op.logits.width / op.scores.width;
  context.pool.run(op.logits.count, [&](int row, int /*thread*/) {
    const std::span<const float> scores(op.scores.row(row), op.scores.width);
    const Logprob last = best_scores(scores, op.count).back();
    for (int i = 0; i < op.scores.width; ++i) {
      if (scores[i] < last.logprob || (scores[i] == last.logprob && i > last.token))
        std::fill_n(op.logits.row(row) + i * each, each, KeepTopOp::kDropped);
    }
  });
}

void run(Context& /*context*/, const AcceptOp& op) {
  for (const DraftTree& tree : op.trees) accept_drafts(tree, op.nodes.data(), op.futures);
}

}  // namespace outrider::cpu
