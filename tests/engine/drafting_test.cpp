#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "engine/sequences.h"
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

// The target's token at a position is the position, so lookup never matches.
class ScriptedProposer final : public Proposer {
 public:
  std::optional<PassSize> pass_size() const override { return PassSize{.body = {1e8, 1e8}}; }
  std::unique_ptr<Track> follow(const Stream& stream, int /*computed*/) override {
    return std::make_unique<Track>(stream);
  }

  void guess(std::span<Track* const> tracks, std::span<Guess> guesses) override {
    for (std::size_t i = 0; i < tracks.size(); ++i) {
      const bool right = std::bernoulli_distribution(accuracy)(random_);
      guesses[i] = {right ? tracks[i]->stream.length() : -2, 0.5F};
    }
  }

  double accuracy = 0;

 private:
  std::mt19937 random_{9};
};

class Simulation {
 public:
  explicit Simulation(int clients) : speculator_({}, std::unique_ptr<Proposer>(proposer_)) {
    for (int i = 0; i < clients; ++i) {
      Sequence& sequence = *running_.emplace_back(sequences_.make(1, 0));
      sequence.drafting = speculator_.follow({sequence.tokens, 1, "", sequence.sampler, sequence.table}, 0);
    }
  }

  // Tokens a second over those of plain decoding, counting the target's time alone.
  double speed_up(double accuracy, int steps) {
    proposer_->accuracy = accuracy;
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
      speculator_.propose(drafting, outlook);
      for (const auto& sequence : running_) {
        const Draft& draft = sequence->drafting->draft;
        work.rows += draft.size();
        const auto emitted = static_cast<int>(std::ranges::find(draft.chain, -2) - draft.chain.begin()) + 1;
        for (int i = 0; i < emitted; ++i) sequence->tokens.push_back(sequence->size());
        speculator_.advance(*sequence->drafting, emitted, {});
        tokens += emitted;
      }
      seconds += true_seconds(work);
    }
    const auto clients = static_cast<int>(running_.size());
    return tokens / seconds / (clients / true_seconds(rows_of(clients)));
  }

 private:
  Sequences sequences_;
  CostModel cost_ = trained_cost_model();
  ScriptedProposer* proposer_ = new ScriptedProposer;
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
      EXPECT_GT(Simulation(clients).speed_up(accuracy, 600 / clients), 0.92 * best_fixed_speed_up(accuracy, clients))
          << clients << " clients at " << accuracy;
    }
  }
}

TEST(DraftPlanner, StopsForAUselessDraftAndStartsAgainWhenItImproves) {
  Simulation simulation(2);
  EXPECT_GT(simulation.speed_up(0, 300), 0.98);
  simulation.speed_up(0.8, 150);
  EXPECT_GT(simulation.speed_up(0.8, 150), 0.9 * best_fixed_speed_up(0.8, 2));
}

}  // namespace
}  // namespace outrider
