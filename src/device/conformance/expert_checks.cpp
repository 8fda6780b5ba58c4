#include <algorithm>
#include <cmath>
#include <limits>

#include "device/conformance/checks.h"
#include "device/conformance/storage.h"

namespace outrider::conformance {
namespace {

constexpr int kWidth = 70;
constexpr int kInner = 40;

class Mixture {
 public:
  // `op` gives the routing and the activation.
  Mixture(Trial& trial, const Storage& storage, int experts, const ExpertsOp& op) : trial_(trial), op_(op) {
    for (int id = 0; id < experts; ++id) {
      // Large enough to reach the limits of kClampedSwish.
      Expert expert{trial.random(kInner, kWidth, 0.5F), trial.random(kInner, kWidth, 0.5F),
                    trial.random(kWidth, kInner), trial.random(1, kWidth, 20)};
      expert.up_weight = storage.load(trial.device(), {{expert.gate.tensor()}, {expert.value.tensor()}}, true);
      expert.down_weight = storage.load(trial.device(), {{expert.down.tensor(), expert.bias.vector()}});
      weights_.push_back({expert.up_weight.get(), expert.down_weight.get()});
      experts_.push_back(std::move(expert));
    }
  }

  // Adds to `start`, if the operation accumulates.
  Matrix run(Device& device, const Matrix& input, const Matrix& scores, const Matrix& start) {
    const Placed inputs = trial_.place(input, Layout::kSkewed);
    const Placed routing = trial_.place(scores, Layout::kSkewed);
    const Placed output = trial_.place(start, Layout::kSkewed);
    device.mix_experts({inputs.rows, routing.rows, weights_, op_.chosen, op_.renormalize, op_.activation,
                        op_.accumulate, output.rows});
    device.synchronize();
    return trial_.read(output);
  }

  // For one row.
  Matrix reference(const Matrix& input, const Matrix& scores) const {
    std::vector<int> ids = counting(0, scores.width);
    std::ranges::stable_sort(ids, [&](int a, int b) { return scores.values[a] > scores.values[b]; });
    double total = 0;
    for (int i = 0; i < (op_.renormalize ? op_.chosen : scores.width); ++i) total += std::exp(scores.values[ids[i]]);
    Matrix sum(1, kWidth);
    for (const int id : std::span(ids).first(op_.chosen)) {
      const Expert& expert = experts_[id];
      Matrix values = product(input, expert.value);
      if (op_.activation == Activation::kClampedSwish) {
        for (float& value : values.values) value = std::clamp(value, -kSwishLimit, kSwishLimit) + 1;
      }
      const Matrix inner = activated(product(input, expert.gate), op_.activation) * values;
      const auto share = static_cast<float>(std::exp(scores.values[id]) / total);
      sum = sum + (product(inner, expert.down) + expert.bias).scaled(share);
    }
    return sum;
  }

 private:
  struct Expert {
    Matrix gate;
    Matrix value;
    Matrix down;
    Matrix bias;
    std::unique_ptr<Weight> up_weight;
    std::unique_ptr<Weight> down_weight;
  };

  Trial& trial_;
  ExpertsOp op_;
  std::vector<Expert> experts_;
  std::vector<ExpertsOp::Expert> weights_;
};

void routing(Trial& trial) {
  struct Case {
    Storage storage;
    int experts;
    int rows;
    ExpertsOp op;
  };
  for (const auto& [storage, experts, rows, op] :
       {Case{kFloats, 5, 50, {.chosen = 2, .activation = Activation::kClampedSwish, .accumulate = true}},
        Case{kBFloats, 37, 9, {.chosen = 4, .renormalize = false, .activation = Activation::kSilu}},
        Case{kHalves, 2, 140, {.chosen = 2, .activation = Activation::kSilu}},
        Case{kBytes, 3, 20, {.chosen = 1, .activation = Activation::kSilu, .accumulate = true}}}) {
    trial.about(fmt::format("{}, {} of {} experts", storage.name(), op.chosen, experts));
    Mixture mixture(trial, storage, experts, op);
    const Matrix input = trial.random(rows, kWidth);
    const Matrix start = trial.random(rows, kWidth, 20);
    Matrix scores(1, experts);  // In the first row, all are equal.
    scores.append(trial.random(rows - 1, experts));
    Matrix expected(0, kWidth);
    for (int row = 0; row < rows; ++row) expected.append(mixture.reference(input.slice(row, 1), scores.slice(row, 1)));
    const Matrix together = mixture.run(trial.twin(), input, scores, start);
    // Three products round.
    trial.expect_close("the result", together, op.accumulate ? expected + start : expected, 3 * storage.tolerance());
    trial.expect_same("a row alone",
                      mixture.run(trial.device(), input.slice(7, 1), scores.slice(7, 1), start.slice(7, 1)),
                      together.slice(7, 1));
  }
}

void not_finite(Trial& trial) {
  Mixture mixture(trial, kFloats, 4, {.chosen = 2, .activation = Activation::kSilu});
  const Matrix input = trial.random(2, kWidth);
  Matrix scores(1, 4, std::numeric_limits<float>::quiet_NaN());
  scores.append(trial.random(1, 4));
  const Matrix output = mixture.run(trial.device(), input, scores, input);
  trial.expect(std::isnan(output.at(0, 0)), "a row without scores should be NaN");
  trial.expect_same("the row beside it", output.slice(1, 1),
                    mixture.run(trial.device(), input.slice(1, 1), scores.slice(1, 1), input.slice(1, 1)));
}

}  // namespace

std::vector<Check> expert_checks() { return {{"experts/routing", routing}, {"experts/not-finite", not_finite}}; }

}  // namespace outrider::conformance
