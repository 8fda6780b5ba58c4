#include <algorithm>
#include <cmath>

#include "device/conformance/checks.h"
#include "device/conformance/storage.h"

namespace outrider::conformance {
namespace {

constexpr int kStreamRows = 5;
constexpr int kStreamWidth = 270;

// `run(device, inputs, output)` gets the inputs side by side, and an output that starts as `start`.
template <typename Run>
void check_row_by_row(Trial& trial, const Matrix& inputs, const Matrix& start, const Matrix& expected, const Run& run) {
  const auto result = [&](Device& device, int first, int count) {
    const Placed placed = trial.place(inputs.slice(first, count), Layout::kSkewed);
    const Placed output = trial.place(start.slice(first, count), Layout::kSkewed);
    run(device, placed.rows, output.rows);
    return trial.read(output);
  };
  const Matrix together = result(trial.peer(), 0, inputs.count);
  trial.expect_close("the result", together, expected, tolerance_of(DType::kFloat32));
  trial.expect_same("a row alone", result(trial.device(), 3, 1), together.slice(3, 1));
}

Matrix stream_of(const Matrix& streams, int index) { return streams.columns(index * kStreamWidth, kStreamWidth); }

Matrix times_column(Matrix matrix, const Matrix& factors, int column) {
  for (int row = 0; row < matrix.count; ++row) {
    for (int i = 0; i < matrix.width; ++i) matrix.at(row, i) *= factors.at(row, column);
  }
  return matrix;
}

// Divides the rows of a square by their sums and `added`, and transposes it.
Matrix divided_and_turned(const Matrix& square, float added) {
  Matrix turned = square;
  for (int row = 0; row < square.count; ++row) {
    double sum = added;
    for (const float value : square.row(row)) sum += value;
    for (int i = 0; i < square.width; ++i) turned.at(i, row) = static_cast<float>(square.at(row, i) / sum);
  }
  return turned;
}

void weighing_streams(Trial& trial) {
  constexpr float kEpsilon = 0.02F;
  constexpr int kIterations = 3;
  const std::vector<float> scales{0.5F, 2, 1.5F};
  for (const int streams : {1, 3, kMostStreams}) {
    trial.about(fmt::format("{} streams", streams));
    const Matrix logits = trial.random(kStreamRows, (2 + streams) * streams);
    const Matrix biases = trial.random(1, logits.width);
    const auto part = [&](int index, int width) {
      return logits.columns(index * streams, width).scaled(scales[index]) + biases.columns(index * streams, width);
    };
    const Matrix reading = activated(part(0, streams), Activation::kSigmoid) + Matrix(1, streams, kEpsilon);
    Matrix mixing = part(2, streams * streams);
    for (int row = 0; row < kStreamRows; ++row) {
      Matrix square(streams, streams);
      std::ranges::transform(mixing.row(row), square.values.begin(), [](float value) { return std::exp(value); });
      square = divided_and_turned(square, 0) + Matrix(1, streams, kEpsilon);
      for (int step = 1; step < 2 * kIterations; ++step) square = divided_and_turned(square, kEpsilon);
      std::ranges::copy(square.values, &mixing.at(row, 0));
    }
    const Buffer placed_scales = upload_vector(trial.device(), scales);
    const Buffer placed_biases = upload_vector(trial.device(), biases.values);
    const auto run = [&](Device& device, Rows /*inputs*/, Rows weights) {
      device.run(WeighStreamsOp{weights, placed_scales.get(), placed_biases.get(), streams, kIterations, kEpsilon});
    };
    check_row_by_row(trial, logits, logits, side_by_side(side_by_side(reading, part(1, streams)), mixing), run);
    check_row_by_row(trial, logits, logits.columns(0, streams), reading, run);
  }
}

void reading_streams(Trial& trial) {
  const Matrix streams = trial.random(kStreamRows, 3 * kStreamWidth);
  for (const int width : {0, 3, streams.width}) {
    trial.about(fmt::format("{} weights", width));
    const Activation activation = width == streams.width ? Activation::kSigmoid : Activation::kNone;
    const Matrix weights = trial.random(kStreamRows, streams.width);
    const Matrix factors = activated(weights, activation);
    Matrix sum(kStreamRows, kStreamWidth);
    for (int i = 0; i < 3; ++i) {
      const Matrix stream = stream_of(streams, i);
      sum = sum + (width == 0   ? stream
                   : width == 3 ? times_column(stream, factors, i)
                                : stream * stream_of(factors, i));
    }
    check_row_by_row(trial, side_by_side(streams, weights), sum, sum.scaled(0.3F),
                     [&](Device& device, Rows both, Rows output) {
                       device.run(ReadStreamsOp{both.columns(0, streams.width), both.columns(streams.width, width),
                                                activation, 0.3F, output});
                     });
  }
}

void writing_streams(Trial& trial) {
  const Matrix streams = trial.random(kStreamRows, 3 * kStreamWidth);
  const Matrix branch = trial.random(kStreamRows, kStreamWidth);
  const Matrix weights = trial.random(kStreamRows, 3 + 9);
  const Matrix gates = activated(weights, Activation::kSigmoid).scaled(2);
  for (const bool mixes : {false, true}) {
    trial.about(mixes ? "mixed" : "not mixed");
    Matrix expected(kStreamRows, 0);
    for (int to = 0; to < 3; ++to) {
      Matrix sum = mixes ? Matrix(kStreamRows, kStreamWidth) : stream_of(streams, to);
      for (int from = 0; mixes && from < 3; ++from)
        sum = sum + times_column(stream_of(streams, from), weights, 3 + 3 * from + to);
      expected = side_by_side(expected, sum + times_column(branch, gates, to));
    }
    check_row_by_row(trial, side_by_side(weights, branch), streams, expected,
                     [&](Device& device, Rows both, Rows output) {
                       device.run(WriteStreamsOp{output, both.columns(weights.width, kStreamWidth), both.columns(0, 3),
                                                 both.columns(3, mixes ? 9 : 0)});
                     });
  }
}

void gating_streams(Trial& trial) {
  const Matrix queries = trial.random(kStreamRows, 2 * kStreamWidth);
  const Matrix keys = trial.random(kStreamRows, queries.width);
  const Matrix value = trial.random(kStreamRows, kStreamWidth);
  Matrix expected(kStreamRows, 0);
  for (int i = 0; i < 2; ++i) {
    Matrix matches = product(stream_of(queries, i) * stream_of(keys, i),
                             Matrix(1, kStreamWidth, 1 / std::sqrt(float{kStreamWidth})));
    for (float& match : matches.values) match = std::copysign(std::sqrt(std::abs(match)), match);
    expected = side_by_side(expected, times_column(value, activated(matches, Activation::kSigmoid), 0));
  }
  check_row_by_row(trial, side_by_side(queries, value), keys, expected, [&](Device& device, Rows both, Rows output) {
    device.run(
        GateStreamsOp{both.columns(0, queries.width), output, both.columns(queries.width, kStreamWidth), output});
  });
}

void positioning_heads(Trial& trial) {
  constexpr int kPairs = 40;
  const Matrix heads = trial.random(kStreamRows, 2 * kStreamWidth);
  const Matrix rotation = trial.random(kStreamRows, 2 * kPairs);
  const Matrix gains = trial.random(1, heads.width);
  const Buffer placed = upload_vector(trial.device(), gains.values);
  for (const bool is_varied : {false, true}) {
    trial.about(is_varied ? "interleaved and back, with a norm for each" : "with one norm");
    const int first = is_varied ? 7 : 0;
    Matrix expected(kStreamRows, 0);
    for (int index = 0; index < 2; ++index) {
      Matrix head = normalized(stream_of(heads, index), 0.1F, false) * stream_of(gains, is_varied ? index : 0);
      for (int at = 0; at < kStreamRows * kPairs; ++at) {
        const auto [row, i] = std::div(at, kPairs);
        const float sine = rotation.at(row, kPairs + i) * (is_varied ? -1.0F : 1.0F);
        float& x = head.at(row, first + (is_varied ? 2 * i : i));
        float& y = head.at(row, first + (is_varied ? 2 * i + 1 : kPairs + i));
        y = y * rotation.at(row, i) + sine * std::exchange(x, x * rotation.at(row, i) - y * sine);
      }
      expected = side_by_side(expected, head);
    }
    check_row_by_row(
        trial, side_by_side(rotation, heads), heads, expected, [&](Device& device, Rows both, Rows output) {
          device.run(PositionHeadsOp{is_varied ? both.columns(rotation.width, heads.width) : output, kStreamWidth,
                                     NormOp{.weight = placed.get(), .epsilon = 0.1F}, is_varied,
                                     both.columns(0, rotation.width), first, is_varied, is_varied, output});
        });
  }
}

void rotations_of_runs(Trial& trial) {
  const Buffer frequencies = upload_vector(trial.device(), std::vector{1.0F, 0.3F});
  const auto rotations = [&](const std::vector<int>& positions, int run) {
    const Placed output = trial.blank(static_cast<int>(positions.size()), 4);
    trial.device().run(RotationOp{{known(positions)}, frequencies.get(), 1, output.rows, run});
    return trial.read(output);
  };
  trial.expect_same("runs of 4", rotations({3, 6, 7, 8, 102}, 4), rotations({0, 0, 4, 4, 96}, 1));
}

}  // namespace

std::vector<Check> stream_checks() {
  return {{"streams/weighing", weighing_streams}, {"streams/reading", reading_streams},
          {"streams/writing", writing_streams},   {"streams/gating", gating_streams},
          {"streams/heads", positioning_heads},   {"streams/rotations-of-runs", rotations_of_runs}};
}

}  // namespace outrider::conformance
