#include "device/conformance/checks.h"
#include "device/conformance/storage.h"

namespace outrider::conformance {
namespace {

constexpr int kUpdatedInputs = 40;
constexpr int kOutputs = 43;

// One part of an update. What it lacks has no rows.
struct Change {
  Matrix down{0, kUpdatedInputs};
  Matrix up{kOutputs, 0};
  Matrix scale{0, kOutputs};
  Matrix bias{0, kOutputs};

  UpdateSpec::Part spec() const { return {down.count, down.values, up.values, scale.values, bias.values}; }

  Matrix apply(const Matrix& input, const Matrix& matrix, const Matrix& own_bias) const {
    Matrix output = product(input, matrix) + product(product(input, down), up);
    if (scale.count > 0) output = output * scale;
    return output + (bias.count > 0 ? bias : own_bias);
  }
};

// Rows that share an adapter, which changes the two parts of the weight.
struct Run {
  int rows = 0;
  bool is_adapted = true;
  Change first;
  Change second;
};

void check_runs(Trial& trial, const Storage& storage, bool gated, const std::vector<Run>& runs) {
  trial.about(storage.name() + (gated ? ", gated" : ""));
  const Matrix matrices[] = {trial.random(kOutputs, kUpdatedInputs), trial.random(kOutputs, kUpdatedInputs)};
  const Matrix bias = trial.random(1, kOutputs);
  const auto weight =
      storage.load(trial.device(), {{matrices[0].tensor(), bias.vector()}, {matrices[1].tensor()}}, gated);
  const std::unique_ptr<Device> loader = trial.device().make_loader();

  Matrix input(0, kUpdatedInputs);
  Matrix expected(0, weight->outputs);
  Matrix alone(0, weight->outputs);
  std::vector<int> last_rows;
  std::vector<std::unique_ptr<WeightUpdate>> updates;
  std::vector<UpdatedRows> updated;
  for (const Run& run : runs) {
    const Matrix rows = trial.random(run.rows, kUpdatedInputs);
    const Matrix first = run.first.apply(rows, matrices[0], bias);
    const Matrix second = run.second.apply(rows, matrices[1], Matrix(1, 1));
    expected.append(gated ? first * second : side_by_side(first, second));

    std::vector<UpdatedRows> own;
    if (run.is_adapted) {
      Device& device = updates.size() % 2 == 0 ? *loader : trial.device();
      updates.push_back(device.load_update(*weight, {{run.first.spec(), run.second.spec()}}));
      updated.push_back({input.count, run.rows, updates.back().get()});
      own.push_back({0, 1, updates.back().get()});
    }
    alone.append(trial.multiply(trial.device(), {.weight = weight.get(), .updates = own}, rows.slice(run.rows - 1, 1)));
    input.append(rows);
    last_rows.push_back(input.count - 1);
  }
  const Matrix together = trial.multiply(trial.peer(), {.weight = weight.get(), .updates = updated}, input);
  trial.expect_close("the result", together, expected, 2 * storage.tolerance());
  trial.expect_same("each run's last row alone", alone, together.gathered(last_rows));
}

Change low_rank(Trial& trial, int rank) {
  return {trial.random(rank, kUpdatedInputs), trial.random(kOutputs, rank, 0.2F)};
}

void kinds(Trial& trial) {
  const Change scaled{.scale = trial.random(1, kOutputs)};
  const Change biased{.bias = trial.random(1, kOutputs)};
  Change everything = low_rank(trial, 3);
  everything.scale = scaled.scale;
  everything.bias = biased.bias;
  std::vector<Run> runs{{1, false}, {3, true, {}, low_rank(trial, 37)}, {7, true, everything, low_rank(trial, 16)}};
  if (trial.is_short()) return check_runs(trial, kBFloats, true, runs);
  runs.insert(runs.end(), {{1, false}, {1, true, scaled, biased}, {2, true, low_rank(trial, 1), scaled}, {1, true}});
  check_runs(trial, kFloat8s, false, runs);
  for (const Storage& storage : kUsualStorages) {
    for (const bool gated : {false, true}) check_runs(trial, storage, gated, runs);
  }
}

void long_and_many_runs(Trial& trial) {
  std::vector<Run> runs{{3, false}, {70, true, low_rank(trial, 8), low_rank(trial, 130)}};
  for (int index = 0; index < 20; ++index) runs.push_back({1 + index % 4, true, low_rank(trial, 1 + index)});
  for (const Storage& storage : {kFloats, kBFloats, kBytes}) check_runs(trial, storage, false, runs);
}

}  // namespace

std::vector<Check> update_checks() {
  return {{"updates/kinds", kinds, true}, {"updates/long-and-many-runs", long_and_many_runs}};
}

}  // namespace outrider::conformance
