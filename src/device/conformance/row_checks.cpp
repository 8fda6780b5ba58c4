#include <cmath>

#include "device/conformance/checks.h"
#include "device/conformance/storage.h"

namespace outrider::conformance {
namespace {

void transfers(Trial& trial) {
  for (const auto& [count, width] : {std::pair(1, 1), std::pair(5, 37), std::pair(3, 5000)}) {
    trial.about(fmt::format("{} x {}", count, width));
    const Matrix matrix = trial.random(count, width);
    const Placed placed = trial.blank(count, width, Layout::kSkewed);
    trial.device().upload(matrix.values, placed.rows);
    trial.expect_same("an upload", trial.read(placed), matrix);
    trial.expect(trial.device().download(placed.rows) == matrix.values, "a download differs");
  }
}

void copies_and_sums(Trial& trial) {
  for (const auto& [count, width] : {std::pair(7, 33), std::pair(2, 4200), std::pair(70, 4)}) {
    trial.about(fmt::format("{} x {}", count, width));
    const Matrix first = trial.random(count, width).scaled(1.1F);  // So that sums round.
    const Matrix second = trial.random(count, width, 100);
    for (const Layout layout : {Layout::kAligned, Layout::kSkewed}) {
      const Placed target = trial.blank(count, width);
      trial.device().run(CopyOp{trial.place(first, layout).rows, target.rows});
      trial.expect_same("a copy", trial.read(target), first);
      const Placed sum = trial.place(second, layout);
      trial.device().run(CopyOp{target.rows, sum.rows, true});
      trial.expect_same("a sum", trial.read(sum), first + second);
      Matrix total = second.slice(0, 1);
      const Placed one = trial.place(total, layout);
      trial.device().run(CopyOp{target.rows, one.rows, true});
      for (int row = 0; row < count; ++row) total = total + first.slice(row, 1);
      trial.expect_same("a sum of rows", trial.read(one), total);
    }
    if (trial.is_short()) break;
  }
}

void gathers(Trial& trial) {
  const Matrix matrix = trial.random(70, trial.is_short() ? 9 : 300);
  const Placed source = trial.place(matrix, Layout::kSkewed);
  const std::vector<int> shuffled{69, 0, 0, 31, 2};
  const Placed target = trial.blank(5, matrix.width);
  trial.device().run(GatherOp{source.rows, {known(shuffled)}, target.rows});
  trial.expect_same("a gather", trial.read(target), matrix.gathered(shuffled));

  const IntBuffer futures = upload_ints(trial.device(), std::vector{0, 0});
  const WriteIntsOp::Write writes[] = {{futures.get() + 1, 7}};
  trial.device().run(WriteIntsOp{writes});
  const FutureInt from[] = {{3, 1}, {-1}, {5, 0}};
  trial.device().run(GatherOp{source.rows, {from, futures.get()}, target.rows, std::vector{4, 0, 1}});
  trial.expect_same("a scatter of futures", trial.read(target), matrix.gathered(std::vector{69, 5, 0, 31, 10}));

  // Most of these rows are overwritten by the next after they have been read.
  std::vector<int> ascending = counting(2, 66);
  ascending.front() = 0;
  trial.device().run(GatherOp{source.rows, {known(ascending)}, source.rows.slice(0, 66)});
  Matrix expected = matrix.gathered(ascending);
  expected.append(matrix.slice(66, 4));
  trial.expect_same("a gather in place", trial.read(source), expected);
}

void norms(Trial& trial) {
  struct Case {
    int width;
    bool centered;
    bool has_gain;
    bool has_bias;
    Activation activation;
  };
  for (const auto [width, centered, has_gain, has_bias, activation] :
       {Case{50, true, true, true, Activation::kGelu}, Case{128, false, true, false, Activation::kNone},
        Case{3, false, false, false, Activation::kSilu}, Case{1030, true, false, true, Activation::kRelu},
        Case{4100, false, true, false, Activation::kGeluTanh}}) {
    trial.about(fmt::format("width {}", width));
    const Matrix input = trial.random(5, width) + Matrix(1, 1, 0.5F);
    const Matrix gain = has_gain ? trial.random(1, width) : Matrix(1, width, 1);
    const Matrix bias = has_bias ? trial.random(1, width) : Matrix(1, width, 0);
    const Placed gains = trial.place(gain);
    const Placed biases = trial.place(bias);
    const NormOp norm{has_gain ? gains.rows.row(0) : nullptr, has_bias ? biases.rows.row(0) : nullptr, 0.25F, centered};

    const Placed together = trial.blank(5, width);
    trial.peer().run(NormalizeOp{trial.place(input).rows, norm, activation, together.rows});
    const Matrix output = trial.read(together);
    trial.expect_close("the result", output, activated(normalized(input, 0.25F, centered) * gain + bias, activation),
                       tolerance_of(DType::kFloat32));
    const Placed alone = trial.place(input.slice(3, 1), Layout::kSkewed);
    trial.device().run(NormalizeOp{alone.rows, norm, activation, alone.rows});
    trial.expect_same("a row alone, in place", trial.read(alone), output.slice(3, 1));
    if (trial.is_short()) break;
  }
}

void products(Trial& trial) {
  struct Case {
    int width;
    int run;
    Activation activation;
  };
  for (const auto [width, run, activation] : {Case{75, 1, Activation::kSigmoid}, Case{1100, 1100, Activation::kNone},
                                              Case{63, 21, Activation::kReluSquared}}) {
    trial.about(fmt::format("width {} in runs of {}", width, run));
    const Matrix input = trial.random(4, width);
    const Matrix factors = trial.random(4, width / run, 3);
    Matrix spread(4, width);
    for (int i = 0; i < std::ssize(spread.values); ++i) spread.values[i] = factors.values[i / run];
    spread = activated(spread, activation);
    const Placed placed = trial.place(factors, Layout::kSkewed);
    const Placed sum = trial.place(input);
    trial.device().run(MultiplyOp{trial.place(input).rows, placed.rows, activation, true, sum.rows});
    trial.expect_close("a sum", trial.read(sum), input * spread + input, tolerance_of(DType::kFloat32));

    const Placed values = trial.place(input, Layout::kSkewed);
    const Rows shared{placed.rows.data, 4, placed.rows.width, 0};
    trial.device().run(MultiplyOp{values.rows, shared, activation, false, values.rows});
    trial.expect_close("one row of factors", trial.read(values), input * spread.slice(0, 1),
                       tolerance_of(DType::kFloat32));
    if (trial.is_short()) break;
  }
}

void rotations(Trial& trial) {
  const std::vector<float> frequencies{1, 0.3F, 1e-3F, 2e-6F, 0};
  const Buffer placed = upload_vector(trial.device(), frequencies);
  const IntBuffer futures = upload_ints(trial.device(), std::vector{5});
  const FutureInt positions[] = {{0}, {12, 0}, {1'000'000}};
  const Placed output = trial.blank(3, 10, Layout::kSkewed);
  trial.device().run(RotationOp{{positions, futures.get()}, placed.get(), 1.5F, output.rows});
  Matrix expected(3, 10);
  for (int row = 0; const float position : {0.0F, 17.0F, 1e6F}) {
    for (int pair = 0; pair < 5; ++pair) {
      const double angle = position * frequencies[pair];
      expected.at(row, pair) = static_cast<float>(1.5 * std::cos(angle));
      expected.at(row, 5 + pair) = static_cast<float>(1.5 * std::sin(angle));
    }
    ++row;
  }
  trial.expect_close("the result", trial.read(output), expected, tolerance_of(DType::kFloat32));
}

void rotations_by_axis(Trial& trial) {
  const std::vector<float> frequencies{1, 0.3F, 0.1F};
  const std::vector<int> axes{1, 0, 1};
  const Buffer placed = upload_vector(trial.device(), frequencies);
  const IntBuffer placed_axes = upload_ints(trial.device(), axes);
  const FutureInt positions[] = {{3}, {7}, {40}, {2}};
  const Placed output = trial.blank(2, 6, Layout::kSkewed);
  trial.device().run(RotationOp{
      .positions = {positions}, .frequencies = placed.get(), .output = output.rows, .axes = placed_axes.get()});
  Matrix expected(2, 6);
  for (int row = 0; row < 2; ++row) {
    for (int pair = 0; pair < 3; ++pair) {
      const float angle = static_cast<float>(positions[2 * row + axes[pair]].value) * frequencies[pair];
      expected.at(row, pair) = std::cos(angle);
      expected.at(row, 3 + pair) = std::sin(angle);
    }
  }
  trial.expect_close("the result", trial.read(output), expected, tolerance_of(DType::kFloat32));
}

void clamps(Trial& trial) {
  Matrix expected = trial.random(3, 70);
  const Placed placed = trial.place(expected, Layout::kSkewed);
  trial.device().run(ClampOp{placed.rows, -0.25F, 0.5F, placed.rows});
  for (int row = 0; row < 3; ++row) {
    for (int i = 0; i < expected.width; ++i) expected.at(row, i) = std::clamp(expected.at(row, i), -0.25F, 0.5F);
  }
  trial.expect_close("the result", trial.read(placed), expected, tolerance_of(DType::kFloat32));
}

void scaled_queries(Trial& trial) {
  const IntBuffer futures = upload_ints(trial.device(), std::vector{5});
  const FutureInt positions[] = {{99}, {95, 0}, {1'000'000}};
  const Matrix queries = trial.random(3, 70);
  const Placed placed = trial.place(queries, Layout::kSkewed);
  trial.device().run(ScaleQueriesOp{{positions, futures.get()}, 0.3F, 100, placed.rows});
  Matrix expected(0, queries.width);
  for (const double periods : {0, 1, 10'000})
    expected.append(queries.slice(expected.count, 1).scaled(static_cast<float>(1 + 0.3 * std::log1p(periods))));
  trial.expect_close("the result", trial.read(placed), expected, tolerance_of(DType::kFloat32));
}

void no_rows(Trial& trial) {
  Device& device = trial.device();
  const Placed placed = trial.blank(0, 16);
  const Rows none = placed.rows;
  const auto weight = kBFloats.load(device, {{trial.random(16, 16).tensor()}});
  const auto cache = device.make_cache({1, 1, 16, DType::kBFloat16, 1}, 16);
  const PagedBatch batch({}, {}, nullptr);
  device.upload({}, none);
  device.run(EmbedOp{.table = weight.get(), .output = none});
  device.run(NormalizeOp{none, {}, Activation::kNone, none});
  device.run(LinearOp{.input = none, .norm = NormOp{}, .weight = weight.get(), .output = none});
  device.run(CacheWriteOp{.queries = none, .keys = none, .values = none, .cache = cache.get(), .batch = &batch});
  device.run(AttentionOp{.queries = none, .cache = cache.get(), .output = none, .batch = &batch});
  device.run(MultiplyOp{.input = none, .factors = none, .output = none});
  device.run(RotationOp{.output = none});
  device.run(GatherOp{none, {}, none});
  device.run(CopyOp{none, none});
  device.run(CopyOp{none, none, true});
  device.run(KeepPathsOp{cache.get()});
  device.run(SelectOp{none});
  device.run(AcceptOp{});
  device.run(WriteIntsOp{});
  trial.expect(device.download(none).empty(), "no rows gave some values");
  trial.read(placed);
}

}  // namespace

std::vector<Check> row_checks() {
  return {{"rows/transfers", transfers, true},
          {"rows/copies-and-sums", copies_and_sums, true},
          {"rows/gathers", gathers, true},
          {"rows/norms", norms, true},
          {"rows/products", products, true},
          {"rows/rotations", rotations, true},
          {"rows/rotations-by-axis", rotations_by_axis, true},
          {"rows/clamps", clamps, true},
          {"rows/scaled-queries", scaled_queries, true},
          {"rows/none", no_rows}};
}

}  // namespace outrider::conformance
