#include "speculation/proposers/votes.h"

#include <algorithm>

namespace outrider {
namespace {

// Bounds the work on text that repeats one token without end.
constexpr int kMostOccurrences = 256;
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

void Votes::add_own_text(const Stream& stream, int shortest_match, int longest_match) {
  const int last = stream.length() - 1;
  const TokenId ending = stream.at(last);
  for (int end = last - 1, found = 0; end >= 0 && found < kMostOccurrences; --end) {
    if (stream.at(end) != ending) continue;
    int length = 1;
    while (length < longest_match && length <= end && stream.at(end - length) == stream.at(last - length)) ++length;
    if (length < shortest_match) continue;
    // Once there are plenty, only a longer match can change the result.
    if (length == 1 && found >= kMostOccurrences / 4) continue;
    add(stream.at(end + 1), length);
    ++found;
  }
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
