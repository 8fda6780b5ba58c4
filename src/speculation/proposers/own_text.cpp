#include "speculation/proposers/own_text.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

namespace outrider {
namespace {

// Bounds the work on text that repeats one token without end.
constexpr std::size_t kMostOccurrences = 256;
// Once there are so many, only a match of several tokens can change the result.
constexpr std::size_t kPlenty = 64;
constexpr int kLongestHashed = 8;
constexpr int kLongMatch = 12;
// Of those, so many are enough for a vote.
constexpr std::size_t kMostLongMatches = 16;
constexpr std::size_t kFewestBuckets = 1024;

}  // namespace

OwnText::OwnText(const Stream& stream, int shortest_match, int longest_match)
    : stream_(stream),
      shortest_(shortest_match),
      longest_(longest_match),
      longer_runs_{std::clamp(shortest_match, 2, kLongestHashed)} {}

void OwnText::vote(Votes& votes) {
  if (!extend_matches()) {
    matches_.clear();
    int end = stream_.length() - 1;
    if (shortest_ == 1) search(single_tokens_, kPlenty, end);
    if (longest_ > 1 && (shortest_ > 1 || matches_.size() == kPlenty)) search(longer_runs_, kMostOccurrences, end);
  }
  matched_length_ = stream_.length();
  for (const auto [end, length] : matches_) votes.add(stream_.at(end + 1), length);
}

bool OwnText::extend_matches() {
  if (stream_.chain.empty() || stream_.length() != matched_length_ + 1) return false;
  for (Match& match : matches_) match = {match.end + 1, std::min(match.length + 1, longest_)};
  std::erase_if(matches_, [&](const Match& match) {
    return match.length < kLongMatch || stream_.at(match.end) != stream_.chain.back();
  });
  matches_.resize(std::min(matches_.size(), kMostLongMatches));
  return !matches_.empty();
}

std::size_t OwnText::bucket(const Index& index, int end) const {
  std::uint32_t hash = 0;
  for (int at = std::max(end + 1 - index.order, 0); at <= end; ++at) hash = (hash + stream_.at(at) + 1) * 0x9E3779B1U;
  return hash * std::uint64_t{index.latest.size()} >> 32;
}

// It is made again whenever the text outgrows it, so that few runs share a bucket by chance.
void OwnText::catch_up(Index& index) const {
  if (stream_.tokens.size() >= index.latest.size()) {
    index.latest.assign(std::max(kFewestBuckets, 2 * std::bit_ceil(stream_.tokens.size())), -1);
    index.previous.clear();
  }
  for (auto end = static_cast<int>(index.previous.size()); end < stream_.committed(); ++end)
    index.previous.push_back(std::exchange(index.latest[bucket(index, end)], end));
}

int OwnText::match_length(int end) const {
  const int last = stream_.length() - 1;
  int length = 0;
  while (length < longest_ && length <= end && stream_.at(end - length) == stream_.at(last - length)) ++length;
  return length;
}

void OwnText::search(Index& index, std::size_t wanted, int& end) {
  catch_up(index);
  std::size_t longest_matches = 0;
  const auto goes_on = [&] { return matches_.size() < wanted && longest_matches < kMostLongMatches; };
  const auto visit = [&](int place) {
    end = place;
    const int length = match_length(place);
    if (length >= std::max(shortest_, index.order)) matches_.push_back({place, length});
    if (length == longest_ && length >= kLongMatch) ++longest_matches;
  };
  // The draft so far is in no index.
  while (end > stream_.committed() && goes_on()) visit(end - 1);
  for (int place = index.latest[bucket(index, stream_.length() - 1)]; place >= 0 && goes_on();
       place = index.previous[place]) {
    if (place < end) visit(place);
  }
}

}  // namespace outrider
