#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "device/dummy_device.h"
#include "engine/sequences.h"
#include "speculation/proposers/last_state_track.h"
#include "speculation/speculator.h"

namespace outrider {
namespace {

// A machine on which ten rows take about as long to compute as the weights take to read.
double true_seconds(const Work& work) { return std::cbrt(std::pow(0.05, 3) + std::pow(0.005 * work.rows, 3)); }

Work rows_of(int rows) {
  Work work;
  work.add_sequence(rows, rows, rows);
  return work;
}

CostModel trained_cost_model() {
  CostModel cost(kLargeModel);
  std::mt19937 random(5);
  std::lognormal_distribution<double> noise(0, 0.1);
  for (int step = 0; step < 300; ++step) {
    const Work work = rows_of(step % 30 == 0 ? 200 : 1 + static_cast<int>(random() % 14));
    const double stall = step % 47 == 46 ? 20 : 1;
    cost.observe(work, true_seconds(work) * noise(random) * stall);
  }
  return cost;
}

TEST(CostModel, LearnsTheCurveThroughNoiseAndStalls) {
  const CostModel cost = trained_cost_model();
  for (const int rows : {1, 4, 8, 16, 64, 256})
    EXPECT_NEAR(cost.seconds(rows_of(rows)) / true_seconds(rows_of(rows)), 1, 0.12) << rows;
}

constexpr TokenId kWrong = 1 << 30;

struct Script {
  int clients = 1;
  bool waits = true;
  int block = 0;  // The guesses of one pass, or zero for one at a time.
  double seconds_a_pass = 1e-5;
  double second_accuracy = 0;  // Where the first choice is wrong.
  int period = kWrong;         // Of the reply's tokens.
};

class EmptyProposer final : public NeuralProposer {
 public:
  EmptyProposer(Rank& rank, int block) : NeuralProposer(rank), block_(block) {}

  Needs needs() const override { return block_ > 0 ? Needs{.longest_chain = block_, .block_rows = block_} : Needs{}; }
  PassSize pass_size() const override { return {.body = {1e8, 1e8}}; }
  void plan_buffers(BufferPlan& /*plan*/, const Limits& /*limits*/) override {}
  std::unique_ptr<Track> follow(const Stream& stream, int /*computed*/) override {
    return std::make_unique<LastStateTrack>(stream, block_ > 0 ? 1 : 1000, false);
  }
  Output forward(const Input& /*input*/) override { return {}; }

 private:
  int block_;
};

// The target's token at a position is the position, so lookup matches only if the script has a period.
class ScriptedRunner final : public DraftRunner {
 public:
  explicit ScriptedRunner(const Script& script) : script_(script) {}

  bool waits() const override { return script_.waits; }

  double accuracy = 0;
  double seconds = 0;
  std::vector<TokenId> futures;

 private:
  int next_future() const override { return static_cast<int>(futures.size()); }

  std::vector<Guess> run(DraftPass /*pass*/, std::vector<RowSampling> samplings, Timing timing) override {
    timing.model->cost.observe(timing.work, script_.seconds_a_pass);
    seconds += script_.seconds_a_pass;
    std::vector<Guess> guesses;
    for (const RowSampling& row : samplings) {
      const TokenId right = row.position.value % script_.period;
      const TokenId first = std::bernoulli_distribution(accuracy)(random_) ? right : kWrong;
      const bool is_rescued = first != right && std::bernoulli_distribution(script_.second_accuracy)(random_);
      guesses.push_back(waits() ? Guess{first, 0.5F, is_rescued ? right : kWrong + 1, 0.2F}
                                : Guess{placeholder_for(next_future())});
      futures.insert(futures.end(), {first, kNoToken});
    }
    return guesses;
  }

  Script script_;
  std::mt19937 random_{9};
};

class Simulation {
 public:
  explicit Simulation(const Script& script)
      : script_(script), runner_(script), speculator_({}, std::make_shared<EmptyProposer>(rank_, script.block)) {
    for (int i = 0; i < script.clients; ++i) {
      Sequence& sequence = *running_.emplace_back(sequences_.make(1, 0));
      sequence.drafting = speculator_.follow({sequence.tokens, 1, "", sequence.sampler, sequence.table}, 0);
    }
  }

  // Tokens a second over those of plain decoding.
  double speed_up(double accuracy, int steps) {
    runner_.accuracy = accuracy;
    double tokens = 0;
    double seconds = 0;
    for (int step = 0; step < steps; ++step) {
      StepOutlook outlook{.cost = cost_, .spare_rows = 1000};
      std::vector<Drafting*> drafting;
      for (const auto& sequence : running_) {
        outlook.work.add_sequence(1, 1, 1);
        drafting.push_back(sequence->drafting.get());
        drafting.back()->tokens_left = drafting.back()->most_rows = 1000;
      }
      Work work = outlook.decoding = outlook.work;
      speculator_.propose(drafting, outlook, runner_);
      for (const auto& sequence : running_) {
        Drafting& own = *sequence->drafting;
        Speculator::resolve(own, [&](int future) { return std::pair(runner_.futures[future], 0.5F); });
        work.rows += own.draft.size();
        const int emitted = emit(own.draft, *sequence);
        Speculator::launch(own, DraftTree{});
        own.model_track->expect_states(sequence->size(), 1);
        Speculator::advance(own, emitted, sequence->size() - 1, emitted - 1);
        tokens += emitted;
      }
      seconds += true_seconds(work) + std::exchange(runner_.seconds, 0);
    }
    return tokens / seconds / (script_.clients / true_seconds(rows_of(script_.clients)));
  }

  int most_emitted = 0;
  int accepted_after_second = 0;

 private:
  int emit(const Draft& draft, Sequence& sequence) {
    std::vector<DraftNode> nodes(1);
    for (const TokenId token : draft.chain) nodes.push_back({token, static_cast<int>(nodes.size()) - 1});
    for (const Draft::Branch& branch : draft.branches) {
      EXPECT_LT(branch.depth, std::ssize(draft.chain));
      nodes.push_back({branch.token, draft.parent_node(branch)});
    }
    int emitted = 0;
    for (int node = 0; emitted == 0 || node != 0; ++emitted) {
      sequence.sampler.append(sequence.tokens.emplace_back(sequence.size() % script_.period));
      node = child_of(nodes.data(), static_cast<int>(nodes.size()), node, sequence.tokens.back());
      accepted_after_second += nodes[node].parent > std::ssize(draft.chain) ? 1 : 0;
    }
    most_emitted = std::max(most_emitted, emitted);
    return emitted;
  }

  Script script_;
  Sequences sequences_;
  CostModel cost_ = trained_cost_model();
  std::unique_ptr<Device> device_ = make_dummy_device();
  Rank rank_{*device_};
  ScriptedRunner runner_;
  Speculator speculator_;
  std::vector<std::unique_ptr<Sequence>> running_;
};

double best_fixed_speed_up(double accuracy, int clients) {
  double best = 0;
  for (int length = 0; length <= 16; ++length) {
    const double tokens = (1 - std::pow(accuracy, length + 1)) / (1 - accuracy);
    best = std::max(best, tokens * true_seconds(rows_of(clients)) / true_seconds(rows_of(clients * (length + 1))));
  }
  return best;
}

TEST(DraftPlanner, ComesCloseToTheBestFixedLengthAtAnyLoadAndAccuracy) {
  for (const int clients : {1, 4, 16}) {
    for (const double accuracy : {0.0, 0.4, 0.8}) {
      for (const bool waits : {true, false}) {
        EXPECT_GT(Simulation({clients, waits}).speed_up(accuracy, 600 / clients),
                  0.92 * best_fixed_speed_up(accuracy, clients))
            << clients << " clients at " << accuracy << (waits ? "" : ", without waiting for guesses");
      }
    }
  }
}

TEST(DraftPlanner, PaysForABlockOnlyIfAllItsGuessesTogetherRepayIt) {
  for (const bool waits : {true, false}) {
    const Script script{.waits = waits, .block = 7, .seconds_a_pass = 0.06};
    EXPECT_GT(Simulation(script).speed_up(0.85, 400), 1.8);
    Simulation useless(script);
    useless.speed_up(0, 100);
    EXPECT_GT(useless.speed_up(0, 500), 0.98);
  }
}

TEST(DraftPlanner, GoesOnFromSecondChoicesWhereThatIsAccepted) {
  Simulation simulation({.block = 7, .second_accuracy = 0.8});
  simulation.speed_up(0.6, 500);
  EXPECT_GT(simulation.accepted_after_second, 50);
}

TEST(DraftPlanner, LetsLookupRunLongWhileItIsAccepted) {
  Simulation simulation({.period = 50});
  EXPECT_GT(simulation.speed_up(0, 150), 4);
  EXPECT_GT(simulation.most_emitted, 16);
}

TEST(DraftPlanner, WaitsForLookupOnlyWhereThatPays) {
  const CostModel cost = trained_cost_model();
  const auto needs_tokens = [&](int period, double idle_seconds) {
    Sequences sequences;
    const std::unique_ptr<Sequence> sequence = sequences.make(60, 0);
    for (TokenId& token : sequence->tokens) token %= period;
    Speculator speculator({}, nullptr);
    const auto drafting = speculator.follow({sequence->tokens, 60, "", sequence->sampler, sequence->table}, 0);
    drafting->tokens_left = 100;
    Speculator::launch(*drafting, DraftTree{});
    return speculator.needs_tokens(std::vector{drafting.get()}, {.cost = cost, .decoding = rows_of(1)}, idle_seconds);
  };
  EXPECT_TRUE(needs_tokens(20, 0.01));
  EXPECT_FALSE(needs_tokens(20, 2));
  EXPECT_FALSE(needs_tokens(100, 0.0001));
}

TEST(DraftPlanner, StopsForAUselessDraftAndStartsAgainWhenItImproves) {
  Simulation simulation({2});
  EXPECT_GT(simulation.speed_up(0, 300), 0.98);
  simulation.speed_up(0.8, 150);
  EXPECT_GT(simulation.speed_up(0.8, 150), 0.9 * best_fixed_speed_up(0.8, 2));
}

}  // namespace
}  // namespace outrider
