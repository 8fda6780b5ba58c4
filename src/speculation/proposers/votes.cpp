#include "speculation/proposers/votes.h"

#include <algorithm>

namespace outrider {
namespace {

// Each vote counts a little less than the one before it, which favours recent text.
constexpr double kRecency = 0.1;
// The length at which a match is right about half of the time.
constexpr double kEvenMatch = 3;

}  // namespace

void Votes::add(TokenId token, int match_length) {
  auto tally = std::ranges::find(tallies_, token, &Tally::token);
  if (tally == tallies_.end()) tally = tallies_.insert(tally, {token});
  const double length = match_length;
  const double weight = length * length * length * (1 + 1 / (1 + kRecency * cast_++));
  tally->weight += weight;
  tally->longest = std::max(tally->longest, match_length);
  total_ += weight;
}

Votes::Tally Votes::best(TokenId excluded) const {
  Tally best;
  for (const Tally& tally : tallies_) {
    if (tally.token != excluded && tally.weight > best.weight) best = tally;
  }
  return best;
}

Guess Votes::result() const {
  if (tallies_.empty()) return {};
  const auto confidence = [&](const Tally& tally) {
    return static_cast<float>(tally.weight / total_ * tally.longest / (tally.longest + kEvenMatch));
  };
  const Tally first = best();
  const Tally second = best(first.token);
  return {first.token, confidence(first), second.token, confidence(second)};
}

int Votes::match_length() const { return best().longest; }

double Votes::share() const { return tallies_.empty() ? 0 : best().weight / total_; }

}  // namespace outrider
