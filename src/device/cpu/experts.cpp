#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "device/cpu/operations.h"

namespace outrider::cpu {
namespace {

// One of a row's experts.
struct Choice {
  int expert = 0;
  float share = 0;
  int place = 0;  // Among all rows' choices, sorted by expert.
};

constexpr float kLowest = -std::numeric_limits<float>::infinity();

// For a softmax, that is the score itself.
float gated_score(float score, Gating::Function function) {
  if (function == Gating::Function::kSoftmax) return score;
  if (function == Gating::Function::kSigmoid) return 1 / (1 + std::exp(-score));
  return std::sqrt(std::max(score, 0.0F) + std::log1p(std::exp(-std::abs(score))));
}

float times_listed(const ExpertsOp& op, int row, int id) {
  return static_cast<float>(std::count(op.listed.row(row), op.listed.row(row) + op.chosen, static_cast<float>(id)));
}

float as_rank(float value) { return std::isnan(value) ? kLowest : value; }

// Orders all ids so that the `count` highest in rank come first.
std::span<int> best_first(std::span<const float> ranks, int count, Workspace& memory) {
  const std::span ids(memory.reserve<int>(ranks.size()), ranks.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::partial_sort(ids.begin(), ids.begin() + count, ids.end(),
                    [&](int a, int b) { return ranks[a] != ranks[b] ? ranks[a] > ranks[b] : a < b; });
  return ids;
}

// Gives the lowest rank to the experts outside the best groups.
void close_groups(const Gating& gating, std::span<float> ranks, Context::PerThread& scratch) {
  const std::size_t size = ranks.size() / gating.groups;
  const std::span group_ranks(scratch.gathered.reserve<float>(gating.groups), gating.groups);
  for (int group = 0; group < gating.groups; ++group) {
    float best = kLowest;
    float second = kLowest;
    for (const float rank : ranks.subspan(group * size, size)) {
      second = std::max(second, std::min(best, rank));
      best = std::max(best, rank);
    }
    group_ranks[group] = gating.groups_by_best_two ? as_rank(best + second) : best;
  }
  for (const int group : best_first(group_ranks, gating.chosen_groups, scratch.bytes).subspan(gating.chosen_groups))
    std::ranges::fill(ranks.subspan(group * size, size), kLowest);
}

// `ids` are all the experts, with those of `choices` first.
void set_shares(const ExpertsOp& op, int row, std::span<const int> ids, std::span<Choice> choices) {
  const float* scores = op.scores.row(row);
  const bool is_softmax = op.gating.function == Gating::Function::kSoftmax;
  const std::span<const int> summed = op.renormalize ? ids.first(op.chosen) : ids;
  float best = kLowest;
  for (const int id : summed) best = std::max(best, scores[id]);
  const auto weight = [&](int id) {
    const float once = is_softmax ? std::exp(scores[id] - best) : gated_score(scores[id], op.gating.function);
    return op.listed.is_empty() ? once : once * times_listed(op, row, id);
  };
  float total = 1;
  if (op.renormalize || is_softmax) {
    total = 1e-20F;  // Sigmoids may all be zero.
    for (const int id : summed) total += weight(id);
  }
  for (int i = 0; i < op.chosen; ++i) {
    const float own_scale = op.gating.expert_scales != nullptr ? op.gating.expert_scales[ids[i]] : 1;
    choices[i] = {ids[i], weight(ids[i]) / total * op.gating.scale * own_scale};
  }
}

// Fills `choices` in order of id.
void route(const ExpertsOp& op, int row, Context::PerThread& scratch, std::span<Choice> choices) {
  const Gating& gating = op.gating;
  const float* scores = op.scores.row(row);
  const std::span ranks(scratch.floats.reserve<float>(op.experts.size()), op.experts.size());
  for (int id = 0; id < std::ssize(ranks); ++id) {
    ranks[id] = op.listed.is_empty()
                    ? as_rank(gated_score(scores[id], gating.function) + (gating.bias ? gating.bias[id] : 0))
                    : times_listed(op, row, id);
  }
  if (gating.chosen_groups < gating.groups) close_groups(gating, ranks, scratch);
  const std::span<int> ids = best_first(ranks, op.chosen, scratch.bytes);
  std::ranges::sort(ids.first(op.chosen));
  set_shares(op, row, ids, choices);
  for (int i = 0; i < op.routed.width; ++i) op.routed.row(row)[i] = static_cast<float>(ids[i]);
}

// Gives each choice its place, and keeps an expert's rows in order. Returns where those begin, and then the end.
std::vector<int> sort_by_expert(std::span<Choice> choices, std::size_t experts) {
  std::vector<int> firsts(experts + 1);
  for (Choice& choice : choices) choice.place = firsts[choice.expert + 1]++;
  std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
  for (Choice& choice : choices) choice.place += firsts[choice.expert];
  return firsts;
}

// Among one expert's rows.
struct OwnUpdates {
  std::vector<UpdatedRows> up;
  std::vector<UpdatedRows> down;
};

void add_updated_row(std::vector<UpdatedRows>& runs, int row, const WeightUpdate* update) {
  if (update == nullptr) return;
  if (!runs.empty() && runs.back().update == update && runs.back().first + runs.back().count == row) {
    ++runs.back().count;
  } else {
    runs.push_back({row, 1, update});
  }
}

// Empty if no row has any.
std::vector<OwnUpdates> sort_updates(const ExpertsOp& op, std::span<const Choice> choices,
                                     std::span<const int> firsts) {
  const std::size_t chosen = op.chosen;
  std::vector<OwnUpdates> sorted(op.updates.empty() ? 0 : op.experts.size());
  for (const ExpertsOp::UpdatedRun& run : op.updates) {
    for (const auto& [id, share, place] : choices.subspan(run.first * chosen, run.count * chosen)) {
      add_updated_row(sorted[id].up, place - firsts[id], run.experts[id].up);
      add_updated_row(sorted[id].down, place - firsts[id], run.experts[id].down);
    }
  }
  return sorted;
}

void combine(const ExpertsOp& op, int row, std::span<const Choice> choices, Rows results, Context::PerThread& scratch) {
  const int width = op.output.width;
  auto* sums = scratch.floats.reserve<float>(width);
  std::fill_n(sums, width, 0.0F);
  for (const Choice& choice : choices) {
    if (op.experts[choice.expert].up == nullptr) continue;
    std::transform(sums, sums + width, results.row(choice.place), sums,
                   [share = choice.share](float sum, float value) { return sum + share * value; });
  }
  float* output = op.output.row(row);
  for (int i = 0; i < width; ++i) output[i] = (op.accumulate ? output[i] : 0) + sums[i];
}

}  // namespace

void run(Context& context, const ExpertsOp& op) {
  const int rows = op.input.count;
  if (rows == 0) return;
  const int count = rows * op.chosen;
  std::vector<Choice> choices(count);
  const auto choices_of = [&](std::size_t row) { return std::span(choices).subspan(row * op.chosen, op.chosen); };
  context.for_each_row(rows, op.input.width,
                       [&](int row, int thread) { route(op, row, context.per_thread[thread], choices_of(row)); });
  const std::vector<int> firsts = sort_by_expert(choices, op.experts.size());

  // Each expert's rows lie together. Its results take the place of its inputs.
  const int inner_width = op.experts[op.held().first].up->outputs;
  const int outer_stride = round_up(std::max(op.input.width, op.output.width), kDepthAlignment);
  const int inner_stride = round_up(inner_width, kDepthAlignment);
  auto* memory = context.carried.reserve<float>(static_cast<std::size_t>(count) * (outer_stride + inner_stride));
  const Rows inputs{memory, count, op.input.width, outer_stride};
  const Rows results{memory, count, op.output.width, outer_stride};
  const Rows inner{inputs.row(count), count, inner_width, inner_stride};
  context.for_each_row(count, inputs.width, [&](int index, int /*thread*/) {
    if (op.experts[choices[index].expert].up != nullptr)
      std::copy_n(op.input.row(index / op.chosen), inputs.width, inputs.row(choices[index].place));
  });

  const std::vector<OwnUpdates> updates = sort_updates(op, choices, firsts);
  std::vector<LinearOp> ups;
  std::vector<LinearOp> downs;
  for (std::size_t id = 0; id < op.experts.size(); ++id) {
    if (firsts[id] == firsts[id + 1] || op.experts[id].up == nullptr) continue;
    const auto own = [&](Rows all) { return all.slice(firsts[id], firsts[id + 1] - firsts[id]); };
    ups.push_back(
        {.input = own(inputs), .weight = op.experts[id].up, .activation = op.activation, .output = own(inner)});
    downs.push_back({.input = own(inner), .weight = op.experts[id].down, .output = own(results)});
    if (updates.empty()) continue;
    ups.back().updates = updates[id].up;
    downs.back().updates = updates[id].down;
  }
  if (!ups.empty()) {
    linear_group(context, ups);
    linear_group(context, downs);
  }
  context.for_each_row(rows, results.width * op.chosen, [&](int row, int thread) {
    combine(op, row, choices_of(row), results, context.per_thread[thread]);
  });
}

}  // namespace outrider::cpu
