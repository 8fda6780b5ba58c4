#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include "device/cpu/operations.h"

namespace outrider::cpu {

void run(Context& context, const NormalizeOp& op) {
  context.for_each_row(op.input.count, op.input.width, [&](int row, int /*thread*/) {
    normalize_row(context, op.input.row(row), op.input.width, op.norm, op.output.row(row));
    if (op.activation != Activation::kNone)
      context.kernels.activate(op.output.row(row), op.output.width, op.activation);
  });
}

void run(Context& context, const MultiplyOp& op) {
  if (op.input.is_empty()) return;
  context.for_each_row(op.input.count, op.input.width, [&](int row, int /*thread*/) {
    context.kernels.multiply_row(op.input.row(row), op.input.width, op.factors.row(row),
                                 op.input.width / op.factors.width, op.activation, op.accumulate, op.output.row(row));
  });
}

void run(Context& context, const ClampOp& op) {
  context.for_each_row(op.input.count, op.input.width, [&](int row, int /*thread*/) {
    std::transform(op.input.row(row), op.input.row(row) + op.input.width, op.output.row(row),
                   [least = op.least, most = op.most](float value) { return std::min(std::max(value, least), most); });
  });
}

void run(Context& context, const RotationOp& op) {
  constexpr int kValuesPerAngle = 32;  // As much work as copying so many.
  const int pairs = op.output.width / 2;
  context.for_each_row(op.output.count, std::max(pairs, 1) * kValuesPerAngle, [&](int row, int /*thread*/) {
    const int first = row * (op.positions.size() / op.output.count);
    float* cosines = op.output.row(row);
    for (int pair = 0; pair < pairs; ++pair) {
      const int own =
          op.positions.values[first + (op.axes != nullptr ? op.axes[pair] : 0)].resolve(op.positions.futures);
      const float angle = static_cast<float>(first_of_last_run(own, op.run)) * op.frequencies[pair];
      cosines[pair] = op.amplitude * std::cos(angle);
      cosines[pairs + pair] = op.amplitude * std::sin(angle);
    }
  });
}

void run(Context& context, const ScaleQueriesOp& op) {
  if (op.queries.is_empty()) return;
  context.for_each_row(op.queries.count, op.queries.width, [&](int row, int /*thread*/) {
    const int periods = op.positions.values[row].resolve(op.positions.futures) / op.period;
    const float factor = 1 + op.beta * std::log(static_cast<float>(1 + periods));
    float* values = op.queries.row(row);
    context.kernels.multiply_row(values, op.queries.width, &factor, op.queries.width, Activation::kNone, false, values);
  });
}

void run(Context& context, const CopyOp& op) {
  const auto& [source, target, accumulate] = op;
  if (source.is_empty()) return;
  if (!accumulate) {
    for (int row = 0; row < source.count; ++row)
      std::memcpy(target.at(row), source.at(row), source.width * source.element_bytes());
    return;
  }
  const auto add = [&](int from, int to, int first, int count) {
    const float* terms = op.source.row(from) + first;
    float* sums = op.target.row(to) + first;
    std::transform(terms, terms + count, sums, sums, std::plus());
  };
  if (target.count > 1) {
    context.for_each_row(source.count, source.width,
                         [&](int row, int /*thread*/) { add(row, row, 0, op.source.width); });
    return;
  }
  constexpr int kColumns = 4096;
  context.for_each_row(divide_up(source.width, kColumns), kColumns, [&](int index, int /*thread*/) {
    const int first = index * kColumns;
    for (int row = 0; row < op.source.count; ++row) add(row, 0, first, std::min(kColumns, op.source.width - first));
  });
}

void run(Context& /*context*/, const GatherOp& op) {
  for (int i = 0; i < op.from.size() && op.source.width > 0; ++i) {
    const int row = op.from.values[i].resolve(op.from.futures);
    if (row < 0) continue;
    std::memmove(op.target.at(op.to.empty() ? i : op.to[i]), op.source.at(row),
                 op.source.width * op.source.element_bytes());
  }
}

void run(Context& /*context*/, const WriteIntsOp& op) {
  for (const auto [target, value] : op.writes) *target = value;
}

}  // namespace outrider::cpu
