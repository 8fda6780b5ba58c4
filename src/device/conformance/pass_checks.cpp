#include <algorithm>

#include "device/conformance/checks.h"
#include "device/conformance/storage.h"

namespace outrider::conformance {
namespace {

// A decoder of one layer, which like a model keeps its buffers and never waits within a pass.
class Decoder {
 public:
  static constexpr int kWidth = 32;
  static constexpr int kVocabulary = 48;
  static constexpr int kMostRows = 32;
  static constexpr int kBlockSize = 4;

  explicit Decoder(Trial& trial)
      : device_(trial.device()),
        table_(kBFloats.load(device_, {{trial.random(kVocabulary, kWidth).tensor()}})),
        projection_(kBFloats.load(device_, {{trial.random(3 * kWidth, kWidth, 0.2F).tensor()}})),
        states_(trial.blank(kMostRows, kWidth)),
        projected_(trial.blank(kMostRows, 3 * kWidth)),
        attended_(trial.blank(kMostRows, kWidth)),
        logits_(trial.blank(kMostRows, kVocabulary)) {
    for (auto& update : updates_) {
      update = device_.load_update(*projection_,
                                   {{{4, trial.random(4, kWidth, 0.2F).values, trial.random(3 * kWidth, 4).values}}});
    }
  }

  std::unique_ptr<KvCache> make_cache(int slots) { return device_.make_cache({1, 2, 16, DType::kBFloat16, 2}, slots); }

  // A row's token and its log-probability. `adapters` has one of two for each sequence.
  Matrix run(const StepPlan& plan, std::span<const int> adapters, KvCache& cache) {
    const auto rows = static_cast<int>(plan.rows.size());
    std::vector<TokenId> tokens;
    std::vector<RowSampling> samplings;
    for (const StepPlan::Row& row : plan.rows) {
      tokens.push_back(row.token);
      samplings.push_back({.vocab_size = kVocabulary, .temperature = 4, .position = row.position});
      samplings.back().report.emplace();
    }
    std::vector<UpdatedRows> updated;
    for (std::size_t index = 0; const StepPlan::Sequence& sequence : plan.sequences) {
      updated.push_back({sequence.first_row, sequence.rows, updates_[adapters[index++]].get()});
    }
    const Rows states = states_.rows.slice(0, rows);
    const Rows projected = projected_.rows.slice(0, rows);
    const Rows queries = projected.columns(0, kWidth);
    const Rows attended = attended_.rows.slice(0, rows);
    const Rows logits = logits_.rows.slice(0, rows);
    const NormOp norm{.epsilon = 1e-5F};

    device_.embed({.table = table_.get(), .tokens = tokens, .output = states});
    device_.linear(
        {.input = states, .norm = norm, .weight = projection_.get(), .output = projected, .updates = updated});
    device_.write_cache(plan, {.queries = queries,
                               .keys = projected.columns(kWidth, kWidth),
                               .values = projected.columns(2 * kWidth, kWidth),
                               .cache = &cache});
    device_.attend(plan, {.queries = queries, .cache = &cache, .scale = 0.25F, .output = attended});
    device_.add_rows(attended, states);
    device_.linear({.input = states, .norm = norm, .weight = table_.get(), .output = logits});
    std::vector<Selection> selections(rows);
    device_.select_tokens(logits, samplings, selections);

    Matrix results(rows, 2);
    for (int row = 0; row < rows; ++row) {
      results.at(row, 0) = static_cast<float>(selections[row].token);
      results.at(row, 1) = selections[row].scores.chosen.logprob;
    }
    return results;
  }

 private:
  Device& device_;
  std::unique_ptr<Weight> table_;
  std::unique_ptr<Weight> projection_;
  std::unique_ptr<WeightUpdate> updates_[2];
  Placed states_;
  Placed projected_;
  Placed attended_;
  Placed logits_;
};

// A device may record a pass and replay it. Here passes differ in all but their shape, as a model's do.
void repeated(Trial& trial) {
  const int length = trial.is_short() ? 5 : Decoder::kMostRows / 2;
  const int blocks = length / Decoder::kBlockSize + 1;
  Decoder decoder(trial);
  const auto plan_of = [&](std::span<const int> sequences, int first, int count) {
    StepPlan plan{.block_size = Decoder::kBlockSize};
    for (const int sequence : sequences) {
      plan.add_sequence(
          counting(sequence * blocks, first / Decoder::kBlockSize + (count - 1) / Decoder::kBlockSize + 1));
      plan.add_chain(counting(20 * sequence + first, count), first);
    }
    return plan;
  };
  std::vector<int> order{0, 1};
  const int slots = 2 * blocks * Decoder::kBlockSize;
  const Matrix at_once = decoder.run(plan_of(order, 0, length), order, *decoder.make_cache(slots));

  const auto cache = decoder.make_cache(slots);
  for (int position = 0; position < length; ++position) {
    trial.about(fmt::format("pass {}", position + 1));
    if (position % 4 == 3) std::ranges::reverse(order);
    const int rows[] = {order[0] * length + position, order[1] * length + position};
    trial.expect_same("the tokens and their scores", decoder.run(plan_of(order, position, 1), order, *cache),
                      at_once.gathered(rows));
  }
}

// Each round's weight, input and host memory are gone, and may be reused by the next, before anything is waited for.
void short_lives(Trial& trial) {
  constexpr int kRounds = 6;
  Device& device = trial.device();
  const Placed output = trial.blank(2 * kRounds, 24);
  Matrix expected(0, 24);
  for (int round = 0; round < kRounds; ++round) {
    const Matrix matrix = trial.random(24, 24);
    std::vector<TokenId> tokens{round, 23 - round};
    expected.append(product(matrix.gathered(tokens), matrix));
    const auto weight = kFloats.load(device, {{matrix.tensor()}});
    const Placed input = trial.blank(2, 24);
    device.embed({.table = weight.get(), .tokens = tokens, .output = input.rows});
    std::ranges::fill(tokens, 11);
    device.linear({.input = input.rows, .weight = weight.get(), .output = output.rows.slice(2 * round, 2)});
  }
  trial.expect_close("the result", trial.read(output), expected, tolerance_of(DType::kFloat32));
}

}  // namespace

std::vector<Check> pass_checks() { return {{"passes/repeated", repeated, true}, {"passes/short-lives", short_lives}}; }

}  // namespace outrider::conformance
