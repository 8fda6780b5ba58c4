#include <algorithm>
#include <cmath>
#include <numeric>

#include "device/cpu/operations.h"

namespace outrider::cpu {
namespace {

float logistic(float x) { return 1 / (1 + std::exp(-x)); }

// Divides each row, or each column, by its sum and epsilon.
void normalize_lines(float* matrix, int size, bool by_rows, float epsilon) {
  const std::ptrdiff_t along = by_rows ? 1 : size;
  for (std::ptrdiff_t index = 0; index < size; ++index) {
    float* line = matrix + index * (by_rows ? size : 1);
    float sum = 0;
    for (int i = 0; i < size; ++i) sum += line[i * along];
    for (int i = 0; i < size; ++i) line[i * along] /= sum + epsilon;
  }
}

void make_doubly_stochastic(const WeighStreamsOp& op, float* matrix) {
  const int size = op.streams;
  float* const end = matrix + std::ptrdiff_t{size} * size;
  for (float* row = matrix; row < end; row += size) {
    const float best = *std::max_element(row, row + size);
    std::transform(row, row + size, row, [best](float value) { return std::exp(value - best); });
  }
  normalize_lines(matrix, size, true, 0);
  std::transform(matrix, end, matrix, [&](float value) { return value + op.epsilon; });
  normalize_lines(matrix, size, false, op.epsilon);
  for (int iteration = 1; iteration < op.iterations; ++iteration) {
    normalize_lines(matrix, size, true, op.epsilon);
    normalize_lines(matrix, size, false, op.epsilon);
  }
}

}  // namespace

void run(Context& context, const WeighStreamsOp& op) {
  const int width = op.weights.width;
  context.for_each_row(op.weights.count, width * (2 * op.iterations + 1), [&](int row, int /*thread*/) {
    float* weights = op.weights.row(row);
    for (int i = 0; i < width; ++i) weights[i] = weights[i] * op.scales[std::min(i / op.streams, 2)] + op.biases[i];
    for (int i = 0; i < op.streams; ++i) weights[i] = logistic(weights[i]) + op.epsilon;
    if (width > op.streams) make_doubly_stochastic(op, weights + std::ptrdiff_t{2} * op.streams);
  });
}

void run(Context& context, const ReadStreamsOp& op) {
  const int width = op.output.width;
  const int streams = op.streams.width / width;
  const int weights_each = op.weights.width / streams;
  context.for_each_row(op.streams.count, op.streams.width, [&](int row, int /*thread*/) {
    constexpr float kOne = 1;
    float* output = op.output.row(row);
    for (std::ptrdiff_t stream = 0; stream < streams; ++stream) {
      const float* weights = weights_each > 0 ? op.weights.row(row) + stream * weights_each : &kOne;
      context.kernels.multiply_row(op.streams.row(row) + stream * width, width, weights,
                                   width / std::max(weights_each, 1), op.activation, stream > 0, output);
    }
    context.kernels.multiply_row(output, width, &op.scale, width, Activation::kNone, false, output);
  });
}

void run(Context& context, const WriteStreamsOp& op) {
  const int width = op.branch.width;
  const int streams = op.gates.width;
  const bool mixes = !op.mixing.is_empty();
  context.for_each_row(op.streams.count, op.streams.width, [&](int row, int thread) {
    const auto add = [&](const float* term, float factor, bool accumulate, float* sum) {
      context.kernels.multiply_row(term, width, &factor, width, Activation::kNone, accumulate, sum);
    };
    auto* before = context.per_thread[thread].floats.reserve<float>(op.streams.width);
    if (mixes) std::copy_n(op.streams.row(row), op.streams.width, before);
    for (std::ptrdiff_t to = 0; to < streams; ++to) {
      float* stream = op.streams.row(row) + to * width;
      for (std::ptrdiff_t from = 0; mixes && from < streams; ++from)
        add(before + from * width, op.mixing.row(row)[from * streams + to], from > 0, stream);
      add(op.branch.row(row), 2 * logistic(op.gates.row(row)[to]), true, stream);
    }
  });
}

void run(Context& context, const GateStreamsOp& op) {
  const int width = op.value.width;
  context.for_each_row(op.keys.count, op.keys.width, [&](int row, int /*thread*/) {
    for (int first = 0; first < op.keys.width; first += width) {
      const float* key = op.keys.row(row) + first;
      const float match = std::inner_product(key, key + width, op.queries.row(row) + first, 0.0F) /
                          std::sqrt(static_cast<float>(width));
      const float root = std::sqrt(std::max(std::abs(match), GateStreamsOp::kLeastMatch));
      const float gate = match == 0 ? 0 : std::copysign(root, match);
      context.kernels.multiply_row(op.value.row(row), width, &gate, width, Activation::kSigmoid, false,
                                   op.output.row(row) + first);
    }
  });
}

}  // namespace outrider::cpu
