#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "device/conformance/checks.h"
#include "device/conformance/storage.h"

namespace outrider::conformance {
namespace {

constexpr int kWidth = 70;
constexpr int kInner = 40;

using enum Gating::Function;

double reference_weight(double score, Gating::Function function) {
  if (function == kSoftmax) return std::exp(score);
  return function == kSigmoid ? 1 / (1 + std::exp(-score)) : std::sqrt(std::log1p(std::exp(score)));
}

// The chosen experts' shares, and zero for the others.
std::vector<double> reference_shares(const ExpertsOp& op, std::span<const float> scores, std::span<const float> bias,
                                     std::span<const float> listed) {
  const Gating& gating = op.gating;
  const auto best_first = [](const std::vector<double>& ranks) {
    std::vector<int> ids = counting(0, static_cast<int>(ranks.size()));
    std::ranges::stable_sort(ids, [&](int a, int b) { return ranks[a] > ranks[b]; });
    return ids;
  };
  std::vector<double> weights;
  std::vector<double> ranks;
  for (std::size_t id = 0; id < scores.size(); ++id) {
    weights.push_back(reference_weight(scores[id], gating.function));
    ranks.push_back((gating.function != kSoftmax ? weights[id] : scores[id]) + (bias.empty() ? 0 : bias[id]));
  }
  const std::ptrdiff_t size = std::ssize(scores) / gating.groups;
  std::vector<double> group_ranks;
  for (auto group = ranks.begin(); group != ranks.end(); group += size) {
    std::vector<double> members(group, group + size);
    std::ranges::sort(members, std::greater());
    group_ranks.push_back(members[0] + (gating.groups_by_best_two ? members[1] : 0));
  }
  std::vector<int> groups = best_first(group_ranks);
  groups.resize(gating.chosen_groups);
  std::vector<int> ids = best_first(ranks);
  std::erase_if(ids, [&](int id) { return std::ranges::count(groups, id / size) == 0; });
  ids.resize(op.chosen);
  std::ranges::transform(listed, ids.begin(), [](float id) { return static_cast<int>(id); });

  std::vector<double> shares(scores.size());
  for (const int id : ids) shares[id] += weights[id];
  const auto sum = [](const std::vector<double>& terms) { return std::accumulate(terms.begin(), terms.end(), 0.0); };
  const double total = op.renormalize ? sum(shares) : gating.function != kSoftmax ? 1 : sum(weights);
  for (double& share : shares) share *= gating.scale / total;
  return shares;
}

struct ExpertMatrices {
  Matrix gate;
  Matrix value;
  Matrix down;
  Matrix bias;

  Matrix apply(const Matrix& input, Activation activation) const {
    Matrix values = product(input, value);
    if (activation == Activation::kClampedSwish) {
      for (float& one : values.values) one = std::clamp(one, -kSwishLimit, kSwishLimit) + 1;
    }
    if (activation == Activation::kClampedSilu) {
      for (float& one : values.values) one = std::clamp(one, -kSiluLimit, kSiluLimit);
    }
    return product(activated(product(input, gate), activation) * values, down) + bias;
  }
};

// Changes to the experts, and the matrices that they lead to.
struct Adapter {
  std::vector<ExpertMatrices> merged;
  std::vector<ExpertsOp::Update> updates;
  std::vector<std::unique_ptr<WeightUpdate>> held;
};

class Mixture {
 public:
  // `op` gives the routing and the activation. Sigmoids get a bias, and with a scale each expert gets one too. The
  // experts take turns among the storages.
  Mixture(Trial& trial, const std::vector<Storage>& storages, int experts, const ExpertsOp& op)
      : trial_(trial), op_(op) {
    for (int id = 0; id < experts; ++id) {
      const Storage& storage = storages[id % storages.size()];
      // Large enough to reach the limits of kClampedSwish.
      const ExpertMatrices expert{trial.random(kInner, kWidth, 0.5F), trial.random(kInner, kWidth, 0.5F),
                                  trial.random(kWidth, kInner), trial.random(1, kWidth, 20)};
      const auto keep = [&](std::unique_ptr<Weight> weight) { return held_.emplace_back(std::move(weight)).get(); };
      weights_.push_back({keep(storage.load(trial.device(), {{expert.gate.tensor()}, {expert.value.tensor()}}, true)),
                          keep(storage.load(trial.device(), {{expert.down.tensor(), expert.bias.vector()}}))});
      experts_.push_back(expert);
    }
    if (op.gating.scale != 1) {
      scales_ = (trial.random(1, experts, 0.3F) + Matrix(1, 1, 1)).values;
      device_scales_ = upload_vector(trial.device(), scales_);
      op_.gating.expert_scales = device_scales_.get();
    }
    if (op.gating.function == kSoftmax) return;
    bias_ = trial.random(1, experts, 0.2F).values;
    device_bias_ = upload_vector(trial.device(), bias_);
    op_.gating.bias = device_bias_.get();
  }

  // In turn, an expert has all its matrices changed, only its values, only its down projection and bias, or nothing.
  Adapter adapt(int rank) {
    Adapter adapter{experts_};
    const auto change = [&](Matrix& matrix) {
      const Matrix down = trial_.random(rank, matrix.width, 0.5F);
      const Matrix up = trial_.random(matrix.count, rank, 0.25F);
      Matrix turned(matrix.width, rank);
      for (int i = 0; i < rank * matrix.width; ++i) turned.at(i % matrix.width, i / matrix.width) = down.values[i];
      matrix = matrix + product(up, turned);
      return UpdateSpec::Part{rank, down.values, up.values};
    };
    const auto load = [&](const Weight* weight, const UpdateSpec& spec) {
      return adapter.held.emplace_back(trial_.device().load_update(*weight, spec)).get();
    };
    for (std::size_t id = 0; id < experts_.size(); ++id) {
      ExpertMatrices& expert = adapter.merged[id];
      ExpertsOp::Update& update = adapter.updates.emplace_back();
      const std::size_t kind = (id + rank) % 4;
      if (kind < 2)
        update.up =
            load(weights_[id].up, {{kind == 0 ? change(expert.gate) : UpdateSpec::Part{}, change(expert.value)}});
      if (kind % 2 != 0) continue;
      UpdateSpec::Part down = change(expert.down);
      if (kind == 2) down.bias = (expert.bias = trial_.random(1, kWidth, 20)).values;
      update.down = load(weights_[id].down, {{down}});
    }
    return adapter;
  }

  // Every row then goes to these.
  void list(std::vector<float> ids) { listed_ = std::move(ids); }

  // Adds to `start`, if the operation accumulates.
  Matrix run(Device& device, const Matrix& input, const Matrix& scores, const Matrix& start,
             std::span<const ExpertsOp::UpdatedRun> updates = {}) {
    const Placed inputs = trial_.place(input, Layout::kSkewed);
    const Placed routing = trial_.place(scores, Layout::kSkewed);
    const Placed output = trial_.place(start, Layout::kSkewed);
    const Buffer ids = listed_.empty() ? nullptr : upload_vector(trial_.device(), listed_);
    const Rows listed{ids.get(), input.count, static_cast<int>(listed_.size()), 0};
    device.run(ExpertsOp{inputs.rows, routing.rows, weights_, op_.chosen, op_.renormalize, op_.activation,
                         op_.accumulate, output.rows, op_.gating, updates, listed});
    device.synchronize();
    return trial_.read(output);
  }

  Matrix reference(const Matrix& input, const Matrix& scores, const Adapter* adapter = nullptr) const {
    const std::vector<ExpertMatrices>& experts = adapter != nullptr ? adapter->merged : experts_;
    Matrix output(0, kWidth);
    for (int row = 0; row < input.count; ++row) {
      const std::vector<double> shares = reference_shares(op_, scores.row(row), bias_, listed_);
      Matrix sum(1, kWidth);
      for (std::size_t id = 0; id < experts.size(); ++id) {
        if (shares[id] == 0) continue;
        sum = sum + experts[id]
                        .apply(input.slice(row, 1), op_.activation)
                        .scaled(static_cast<float>(shares[id] * (scales_.empty() ? 1 : scales_[id])));
      }
      output.append(sum);
    }
    return output;
  }

 private:
  Trial& trial_;
  ExpertsOp op_;
  std::vector<float> bias_;
  std::vector<float> listed_;
  Buffer device_bias_;
  std::vector<float> scales_;
  Buffer device_scales_;
  std::vector<ExpertMatrices> experts_;
  std::vector<std::unique_ptr<Weight>> held_;
  std::vector<ExpertsOp::Expert> weights_;
};

void check_routing(Trial& trial, const Storage& storage, int experts, int rows, const ExpertsOp& op) {
  trial.about(fmt::format("{}, {} of {} experts in {} groups", storage.name(), op.chosen, experts, op.gating.groups));
  Mixture mixture(trial, {storage}, experts, op);
  const Matrix input = trial.random(rows, kWidth);
  const Matrix start = trial.random(rows, kWidth, 20);
  Matrix scores(1, experts);  // In the first row, all are equal.
  scores.append(trial.random(rows - 1, experts));
  const Matrix expected = mixture.reference(input, scores);
  const Matrix together = mixture.run(trial.peer(), input, scores, start);
  // Three products round.
  trial.expect_close("the result", together, op.accumulate ? expected + start : expected, 3 * storage.tolerance());
  trial.expect_same("a row alone",
                    mixture.run(trial.device(), input.slice(7, 1), scores.slice(7, 1), start.slice(7, 1)),
                    together.slice(7, 1));
}

void routing(Trial& trial) {
  check_routing(trial, kFloats, 5, 50, {.chosen = 2, .activation = Activation::kClampedSwish, .accumulate = true});
  check_routing(trial, kBFloats, 37, 9, {.chosen = 4, .renormalize = false, .activation = Activation::kSilu});
  check_routing(trial, kHalves, 2, 140, {.chosen = 2, .activation = Activation::kSilu});
  check_routing(trial, kBytes, 3, 20, {.chosen = 1, .activation = Activation::kSilu, .accumulate = true});
}

// A GPU takes its largest tiles only for experts that fill it with them. Its memory is the one hint of its size.
void many_rows(Trial& trial) {
  if (trial.is_short()) return check_routing(trial, kBFloats, 3, 40, {.chosen = 2, .activation = Activation::kSilu});
  const DeviceMemory memory = trial.device().memory();
  const int rows = memory.is_host ? 100 : static_cast<int>(std::clamp<std::int64_t>(memory.limit >> 23, 100, 2560));
  for (const Storage& storage : {kBFloats, kNibbles, kFloat8s})
    check_routing(trial, storage, 9, rows, {.chosen = 7, .activation = Activation::kSilu});
}

void gating(Trial& trial) {
  const auto check = [&](int experts, int chosen, bool renormalize, const Gating& how) {
    check_routing(trial, kFloats, experts, 12,
                  {.chosen = chosen, .renormalize = renormalize, .activation = Activation::kSilu, .gating = how});
  };
  check(35, 4, true,
        {.function = kSigmoid, .groups = 7, .chosen_groups = 2, .groups_by_best_two = true, .scale = 2.5F});
  check(6, 2, false, {.function = kSigmoid});
  check(8, 4, true, {.function = kSigmoid, .groups = 4, .chosen_groups = 2, .groups_by_best_two = true});
  check(9, 3, true, {.function = kSqrtSoftplus, .scale = 1.5F});
  check(12, 3, false, {.groups = 4, .chosen_groups = 2, .scale = 16});
}

void listed_experts(Trial& trial) {
  Mixture mixture(trial, {kFloats}, 7,
                  {.chosen = 3, .activation = Activation::kClampedSilu, .gating = {.function = kSqrtSoftplus}});
  const Matrix input = trial.random(4, kWidth, 3);
  const Matrix scores = trial.random(4, 7);
  for (const std::vector<float>& ids : {std::vector<float>{6, 0, 3}, {5, 2, 5}}) {
    mixture.list(ids);
    trial.expect_close("the result", mixture.run(trial.device(), input, scores, input),
                       mixture.reference(input, scores), 3 * kFloats.tolerance());
  }
}

// Runs of these lengths take turns among the model itself and two adapters. The first storage is the coarsest.
void check_updates(Trial& trial, const std::vector<Storage>& storages, int experts, int chosen,
                   const std::vector<int>& lengths) {
  const Storage& storage = storages.front();
  trial.about(fmt::format("{}, {} of {} experts", storage.name(), chosen, experts));
  Mixture mixture(trial, storages, experts, {.chosen = chosen, .activation = Activation::kSilu});
  const Adapter adapters[] = {mixture.adapt(3), mixture.adapt(20)};
  Matrix input(0, kWidth);
  Matrix scores(0, experts);
  Matrix expected(0, kWidth);
  Matrix alone(0, kWidth);
  std::vector<int> last_rows;
  std::vector<ExpertsOp::UpdatedRun> runs;
  for (const int rows : lengths) {
    const std::size_t turn = last_rows.size() % 3;
    const Adapter* adapter = turn > 0 ? &adapters[turn - 1] : nullptr;
    std::vector<ExpertsOp::UpdatedRun> own;
    if (adapter != nullptr) {
      runs.push_back({input.count, rows, adapter->updates});
      own.push_back({0, 1, adapter->updates});
    }
    input.append(trial.random(rows, kWidth));
    scores.append(trial.random(rows, experts));
    expected.append(mixture.reference(input.slice(expected.count, rows), scores.slice(expected.count, rows), adapter));
    const int last = last_rows.emplace_back(input.count - 1);
    alone.append(mixture.run(trial.device(), input.slice(last, 1), scores.slice(last, 1), Matrix(1, kWidth), own));
  }
  const Matrix together = mixture.run(trial.peer(), input, scores, input, runs);
  trial.expect_close("the result", together, expected, 4 * storage.tolerance());
  trial.expect_same("each run's last row alone", alone, together.gathered(last_rows));
}

void updates(Trial& trial) {
  check_updates(trial, {kBFloats}, 4, 2, {1, 3, 5});
  for (const Storage& storage : {kFloats, kHalves, kBytes})
    check_updates(trial, {storage}, 5, 2, {2, 50, 1, 3, 2, 7, 1});
  check_updates(trial, {kFloats}, 35, 3, {1, 4, 4});
  check_updates(trial, {kFloats}, 2, 1, {1010, 20, 3});
}

void mixed_formats(Trial& trial) { check_updates(trial, {kBytes, kFloats, kHalves}, 7, 3, {4, 30, 5}); }

void not_finite(Trial& trial) {
  Mixture mixture(trial, {kFloats}, 4, {.chosen = 2, .activation = Activation::kSilu});
  const Matrix input = trial.random(2, kWidth);
  Matrix scores(1, 4, std::numeric_limits<float>::quiet_NaN());
  scores.append(trial.random(1, 4));
  const Matrix output = mixture.run(trial.device(), input, scores, input);
  trial.expect(std::isnan(output.at(0, 0)), "a row without scores should be NaN");
  trial.expect_same("the row beside it", output.slice(1, 1),
                    mixture.run(trial.device(), input.slice(1, 1), scores.slice(1, 1), input.slice(1, 1)));
}

}  // namespace

std::vector<Check> expert_checks() {
  return {{"experts/routing", routing},      {"experts/many-rows", many_rows, true},
          {"experts/gating", gating},        {"experts/listed", listed_experts},
          {"experts/updates", updates},      {"experts/mixed-formats", mixed_formats},
          {"experts/not-finite", not_finite}};
}

}  // namespace outrider::conformance
