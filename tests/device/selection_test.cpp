#include <algorithm>
#include <cmath>
#include <limits>

#include "device/fixture.h"

namespace outrider {
namespace {

Selection select(Device& device, Matrix logits, const RowSampling& row) {
  Selection selection;
  device.select_tokens(logits.rows(), {&row, 1}, {&selection, 1});
  return selection;
}

TEST_P(DeviceTest, GreedyTakesTheLowestOfEqualIdsAndNeverPadding) {
  Matrix logits = random(1, 1003);
  logits.values[1002] = 50;
  logits.values[1000] = logits.values[517] = 9;
  const Selection selection = select(*device_, logits, {.vocab_size = 1001, .report = ScoreReport{2}});
  EXPECT_EQ(selection.token, 517);
  EXPECT_EQ(selection.scores.chosen.rank, 3);
  EXPECT_NEAR(selection.scores.chosen.logprob, -41, 1e-4);
  EXPECT_EQ(selection.scores.top.at(0).token, 1002);
}

TEST_P(DeviceTest, ADrawIsTheGumbelMaximumOfItsNoise) {
  const Matrix logits = random(1, 300, 2);
  for (int position = 0; position < 40; ++position) {
    std::vector<double> scores;
    for (TokenId token = 0; token < 300; ++token) {
      scores.push_back(logits.values[token] / 0.8 -
                       std::log(-std::log(noise::uniform(noise::key(7, position), token))));
    }
    RowSampling row{.vocab_size = 300, .temperature = 0.8F, .seed = 7, .position = position};
    const auto best = std::ranges::max_element(scores);
    EXPECT_EQ(select(*device_, logits, row).token, best - scores.begin());
    row.rank_choices = true;
    *best = -1e9;
    EXPECT_EQ(select(*device_, logits, row).runner_up, std::ranges::max_element(scores) - scores.begin());
  }
}

TEST_P(DeviceTest, ARowWithoutATokenSaysWhy) {
  Matrix logits = random(1, 20);
  const std::uint32_t none[] = {0};
  EXPECT_EQ(select(*device_, logits, {.vocab_size = 20, .allowed = none}).failure, Selection::Failure::kAllForbidden);
  logits.values[19] = std::numeric_limits<float>::quiet_NaN();
  EXPECT_EQ(select(*device_, logits, {.vocab_size = 20}).failure, Selection::Failure::kNotFinite);
}

}  // namespace
}  // namespace outrider
