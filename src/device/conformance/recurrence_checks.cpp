#include <algorithm>
#include <cmath>
#include <numeric>

#include "device/conformance/checks.h"
#include "device/conformance/storage.h"

namespace outrider::conformance {
namespace {

constexpr int kStates = 4;
constexpr int kRecords = 8;
constexpr float kLeastStep = 0.2F;
constexpr float kMostStep = 1.5F;

// A convolution and then a scan. A token is the number of a row of `inputs_`: channels, steps and strengths.
class RecurrentTrial {
 public:
  RecurrentTrial(Trial& trial, RecurrentShape shape, bool recalls, int tokens)
      : trial_(trial),
        shape_(with_channels(shape)),
        recalls_(recalls),
        inputs_(trial.random(tokens, shape_.channels + 2 * shape.heads)),
        taps_(trial.random(shape.taps + 1, shape_.channels, 0.6F)),
        parameters_(trial.random(3, shape.heads)),
        states_(trial.blank(kStates, shape_.state_floats())),
        records_(trial.blank(kRecords, shape_.record_floats(), Layout::kSkewed)) {
    for (int head = 0; head < shape.heads; ++head) parameters_.at(1, head) = -0.3F * std::abs(parameters_.at(1, head));
    placed_taps_ = upload_vector(trial.device(), taps_.values);
    placed_parameters_ = upload_vector(trial.device(), parameters_.values);
    trial.about(
        fmt::format("{} heads of {} x {}{}", shape.heads, shape.key_dim, shape.value_dim, recalls ? ", delta" : ""));
  }

  RecurrentLayer layer() const { return {shape_, states_.rows, records_.rows}; }

  Matrix run(Device& device, const ForwardBatch& layout, const int* futures = nullptr) {
    const RecurrentBatch batch(PagedBatch(layout, {}, futures));
    std::vector<int> tokens;
    for (const ForwardBatch::Row& row : layout.rows) tokens.push_back(std::max(row.token, 0));
    const Placed input = trial_.place(inputs_.gathered(tokens), Layout::kSkewed);
    const Placed mixed = trial_.blank(layout.size(), shape_.channels);
    const Placed output = trial_.blank(layout.size(), shape_.value_width(), Layout::kSkewed);
    device.run(ConvolutionOp{input.rows.columns(0, shape_.channels), placed_taps_.get(),
                             placed_taps_.get() + std::ptrdiff_t{shape_.taps} * shape_.channels, Activation::kSilu,
                             mixed.rows, layer(), &batch});
    device.run(ScanOp{mixed.rows, input.rows.columns(shape_.channels, shape_.heads),
                      input.rows.columns(shape_.channels + shape_.heads, recalls_ ? shape_.heads : 0),
                      placed_parameters_.get(), kLeastStep, kMostStep, output.rows, layer(), &batch});
    return trial_.read(output);
  }

  // The tokens, as a sequence's rows from that position.
  Matrix run(const std::vector<TokenId>& tokens, int position, int state) {
    ForwardBatch batch;
    batch.add_sequence({.state = state});
    batch.add_chain(tokens, position);
    return run(trial_.device(), batch);
  }

  Matrix reference() const {
    Matrix mixed(inputs_.count, shape_.channels);
    for (int tap = 0; tap < shape_.taps; ++tap) {
      Matrix shifted(shape_.taps - 1 - tap, shape_.channels);
      shifted.append(inputs_.columns(0, shape_.channels));
      mixed = mixed + shifted.slice(0, mixed.count) * taps_.slice(tap, 1);
    }
    mixed = activated(mixed + taps_.slice(shape_.taps, 1), Activation::kSilu);
    Matrix output(mixed.count, shape_.value_width());
    for (int column = 0; column < output.width; ++column) scan_column(mixed, column, output);
    return output;
  }

 private:
  static RecurrentShape with_channels(RecurrentShape shape) {
    shape.channels = 2 * shape.key_width() + shape.value_width();
    return shape;
  }

  void scan_column(const Matrix& mixed, int column, Matrix& output) const {
    const int head = column / shape_.value_dim;
    const auto dot = [](const auto& a, const auto& b) {
      return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
    };
    std::vector<double> state(shape_.key_dim);
    for (int row = 0; row < mixed.count; ++row) {
      const int first = shape_.key_head_of(head) * shape_.key_dim;
      const auto query = mixed.row(row).subspan(first, shape_.key_dim);
      const auto key = mixed.row(row).subspan(shape_.key_width() + first, shape_.key_dim);
      const double value = mixed.at(row, 2 * shape_.key_width() + column);
      const double raw = inputs_.at(row, shape_.channels + head) + parameters_.at(0, head);
      const double step = std::clamp<double>(std::log1p(std::exp(raw)), kLeastStep, kMostStep);
      for (double& held : state) held *= std::exp(parameters_.at(1, head) * step);
      double write = step * value;
      double query_length = 1;
      if (recalls_) {
        const double key_length = std::sqrt(dot(key, key) + ScanOp::kLengthEpsilon);
        const double strength = 1 / (1 + std::exp(-inputs_.at(row, shape_.channels + shape_.heads + head)));
        write = strength * (value - dot(key, state) / key_length) / key_length;
        query_length = std::sqrt((dot(query, query) + ScanOp::kLengthEpsilon) * shape_.key_dim);
      }
      for (int i = 0; i < shape_.key_dim; ++i) state[i] += key[i] * write;
      output.at(row, column) = static_cast<float>(dot(query, state) / query_length + parameters_.at(2, head) * value);
    }
  }

  Trial& trial_;
  RecurrentShape shape_;
  bool recalls_;
  Matrix inputs_;
  Matrix taps_;  // And then the bias.
  Matrix parameters_;
  Placed states_;
  Placed records_;
  Buffer placed_taps_;
  Buffer placed_parameters_;
};

struct RecurrentCase {
  RecurrentShape shape;
  bool recalls;
};

constexpr RecurrentCase kRecurrentCases[] = {
    {{.taps = 4, .heads = 2, .key_heads = 1, .key_dim = 128, .value_dim = 20}, true},
    {{.taps = 3, .heads = 4, .key_heads = 2, .key_dim = 13, .value_dim = 37}, false},
    {{.taps = 1, .heads = 1, .key_heads = 1, .key_dim = 250, .value_dim = 64}, false},
    {{.taps = 2, .heads = 3, .key_heads = 3, .key_dim = 50, .value_dim = 5}, true}};

void scans(Trial& trial) {
  for (const auto& [shape, recalls] : kRecurrentCases) {
    const int length = trial.is_short() ? 19 : 41;
    RecurrentTrial layer(trial, shape, recalls, length);
    const Matrix whole = layer.run(counting(0, length), 0, 1);
    trial.expect_close("the result", whole, layer.reference(), tolerance_of(DType::kFloat32));

    // The first state starts again, with what the last run left in it.
    ForwardBatch batch;
    batch.add_sequence({.state = 1});
    batch.add_chain(counting(0, 1), 0);
    batch.add_sequence({.state = 0});
    batch.add_chain(counting(0, 9), 0);
    batch.add_save({{1}, 2});
    batch.add_save({{6}, 3});
    batch.pad(12, 0);
    const Matrix both = layer.run(trial.peer(), batch);
    trial.expect_same("two sequences", both.slice(0, 10), whole.gathered(std::vector{0, 0, 1, 2, 3, 4, 5, 6, 7, 8}));
    for (int state = 0; const int position : {9, 1, 2, 7}) {
      trial.expect_same("a later chunk", layer.run(counting(position, 2), position, state), whole.slice(position, 2));
      trial.expect_same("a later row", layer.run({position + 2}, position + 2, state++), whole.slice(position + 2, 1));
    }
    if (trial.is_short()) break;
  }
}

// The root is at position 5, which a future says. Its chain is 6, 7, 8, and it has the branches 9 - 10 - 11 and 6 - 12.
void kept_drafts(Trial& trial) {
  const std::vector<std::vector<int>> paths{{9, 10, 11}, {6, 12}, {6, 7, 8}, {}};
  for (const auto& [shape, recalls] : kRecurrentCases) {
    RecurrentTrial layer(trial, shape, recalls, 14);
    for (const std::vector<int>& path : paths) {
      const auto accepted = static_cast<int>(path.size());
      std::vector<TokenId> tokens = counting(0, 6);
      tokens.insert(tokens.end(), path.begin(), path.end());
      tokens.push_back(13);
      const Matrix expected = layer.run(tokens, 0, 0);

      const DraftTree tree{.nodes = 8, .depth = 3, .results = 1};
      std::vector<int> values(1 + DraftTree::futures_for(3), 2);
      values[tree.accepted()] = accepted;
      std::vector<int> rows{0};
      for (const int token : path) rows.push_back(values[tree.node(static_cast<int>(rows.size()))] = token - 5);
      const IntBuffer futures = upload_ints(trial.device(), values);

      layer.run(counting(0, 5), 0, 1);
      ForwardBatch batch;
      batch.add_sequence({.shift = 0, .most_shift = 2, .state = 1, .drafts = 7});
      batch.add_chain(counting(5, 4), 3);
      batch.add_branch(11, batch.add_branch(10, batch.add_branch(9, 0)));
      batch.add_branch(12, 1);
      batch.add_save({{7}, 2});
      trial.expect_same("a tree", layer.run(trial.device(), batch, futures.get()).gathered(rows),
                        expected.slice(5, 1 + accepted));

      const KeepDraftsOp::Path kept{tree, RecurrentBatch(PagedBatch(batch, {}, nullptr)).runs().front()};
      std::vector<KeepDraftsOp::Path> resolved{kept};
      resolved.front().run.position = {5};
      trial.device().run(KeepDraftsOp{std::vector{layer.layer()}, resolved, batch.saves, futures.get()});
      trial.expect_same("the row after it", layer.run({13}, 6 + accepted, 1), expected.slice(6 + accepted, 1));
      if (accepted >= 2) trial.expect_same("a saved draft", layer.run({tokens[8]}, 8, 2), expected.slice(8, 1));
      if (trial.is_short()) return;
    }
  }
}

void gated_norms(Trial& trial) {
  for (const auto& [group, gates_first] : {std::pair(37, false), std::pair(300, true)}) {
    trial.about(fmt::format("groups of {}", group));
    const Matrix input = trial.random(3, 2 * group);
    const Matrix gates = trial.random(3, 2 * group, 2);
    const Matrix weight = trial.random(1, gates_first ? 2 * group : group);
    const Matrix factors = activated(gates, Activation::kSilu);
    const Matrix before = gates_first ? input * factors : input;
    const Matrix after = side_by_side(normalized(before.columns(0, group), 0.25F, false),
                                      normalized(before.columns(group, group), 0.25F, false));
    const Placed values = trial.place(input, Layout::kSkewed);
    const Buffer gains = upload_vector(trial.device(), weight.values);
    trial.device().run(GatedNormOp{values.rows, trial.place(gates).rows, Activation::kSilu, gates_first, group,
                                   gains.get(), !gates_first, 0.25F, values.rows});
    trial.expect_close("the result", trial.read(values),
                       gates_first ? after * weight : after * side_by_side(weight, weight) * factors,
                       tolerance_of(DType::kFloat32));
  }
}

}  // namespace

std::vector<Check> recurrence_checks() {
  return {{"recurrence/scans", scans, true},
          {"recurrence/drafts", kept_drafts, true},
          {"recurrence/gated-norms", gated_norms, true}};
}

}  // namespace outrider::conformance
