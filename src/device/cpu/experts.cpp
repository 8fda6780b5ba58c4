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

// Fills `choices` in order of id.
void route(const ExpertsOp& op, int row, Context::PerThread& scratch, std::span<Choice> choices) {
  const std::span<const float> scores(op.scores.row(row), op.experts.size());
  const auto key = [&](int id) {
    return std::isnan(scores[id]) ? -std::numeric_limits<float>::infinity() : scores[id];
  };
  const std::span ids(scratch.bytes.reserve<int>(scores.size()), scores.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::partial_sort(ids.begin(), ids.begin() + op.chosen, ids.end(),
                    [&](int a, int b) { return key(a) != key(b) ? key(a) > key(b) : a < b; });
  const float best = scores[ids.front()];
  std::sort(ids.begin(), ids.begin() + op.chosen);
  float total = 0;
  for (const int id : op.renormalize ? ids.first(op.chosen) : ids) total += std::exp(scores[id] - best);
  for (int i = 0; i < op.chosen; ++i) choices[i] = {ids[i], std::exp(scores[ids[i]] - best) / total};
}

// Gives each choice its place. Returns where each expert's rows begin, and then the end.
std::vector<int> sort_by_expert(std::span<Choice> choices, std::size_t experts) {
  std::vector<int> firsts(experts + 1);
  for (Choice& choice : choices) choice.place = firsts[choice.expert + 1]++;
  std::partial_sum(firsts.begin(), firsts.end(), firsts.begin());
  for (Choice& choice : choices) choice.place += firsts[choice.expert];
  return firsts;
}

void combine(const ExpertsOp& op, int row, std::span<const Choice> choices, Rows results, Context::PerThread& scratch) {
  const int width = op.output.width;
  auto* sums = scratch.floats.reserve<float>(width);
  std::fill_n(sums, width, 0.0F);
  for (const Choice& choice : choices) {
    std::transform(sums, sums + width, results.row(choice.place), sums,
                   [share = choice.share](float sum, float value) { return sum + share * value; });
  }
  float* output = op.output.row(row);
  for (int i = 0; i < width; ++i) output[i] = (op.accumulate ? output[i] : 0) + sums[i];
}

}  // namespace

void mix_experts(Context& context, const ExpertsOp& op) {
  const int rows = op.input.count;
  if (rows == 0) return;
  const int count = rows * op.chosen;
  std::vector<Choice> choices(count);
  const auto choices_of = [&](std::size_t row) { return std::span(choices).subspan(row * op.chosen, op.chosen); };
  context.for_each_row(rows, op.input.width,
                       [&](int row, int thread) { route(op, row, context.per_thread[thread], choices_of(row)); });
  const std::vector<int> firsts = sort_by_expert(choices, op.experts.size());

  // Each expert's rows lie together. Its results take the place of its inputs.
  const int inner_width = op.experts.front().up->outputs;
  const int outer_stride = round_up(std::max(op.input.width, op.output.width), kDepthAlignment);
  const int inner_stride = round_up(inner_width, kDepthAlignment);
  auto* memory = context.routed.reserve<float>(static_cast<std::size_t>(count) * (outer_stride + inner_stride));
  const Rows inputs{memory, count, op.input.width, outer_stride};
  const Rows results{memory, count, op.output.width, outer_stride};
  const Rows inner{inputs.row(count), count, inner_width, inner_stride};
  context.for_each_row(count, inputs.width, [&](int index, int /*thread*/) {
    std::copy_n(op.input.row(index / op.chosen), inputs.width, inputs.row(choices[index].place));
  });

  std::vector<LinearOp> ups;
  std::vector<LinearOp> downs;
  for (std::size_t id = 0; id < op.experts.size(); ++id) {
    if (firsts[id] == firsts[id + 1]) continue;
    const auto own = [&](Rows all) { return all.slice(firsts[id], firsts[id + 1] - firsts[id]); };
    ups.push_back(
        {.input = own(inputs), .weight = op.experts[id].up, .activation = op.activation, .output = own(inner)});
    downs.push_back({.input = own(inner), .weight = op.experts[id].down, .output = own(results)});
  }
  linear_group(context, ups);
  linear_group(context, downs);
  context.for_each_row(rows, results.width * op.chosen, [&](int row, int thread) {
    combine(op, row, choices_of(row), results, context.per_thread[thread]);
  });
}

}  // namespace outrider::cpu
