#include "speculation/proposers/own_text.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace outrider {
namespace {

// Bounds the work on text that repeats one token without end.
constexpr int kMostOccurrences = 256;
// Once there are so many, only a match of several tokens can change the result.
constexpr int kPlenty = 64;
constexpr int kLongestHashed = 8;
constexpr int kBucketBits = 12;

}  // namespace

OwnText::OwnText(const Stream& stream, int shortest_match, int longest_match)
    : stream_(stream),
      shortest_(shortest_match),
      longest_(longest_match),
      longer_runs_{std::clamp(shortest_match, 2, kLongestHashed)} {}

void OwnText::vote(Votes& votes) {
  int end = stream_.length() - 1;
  int found = 0;
  if (shortest_ == 1) search(single_tokens_, kPlenty, end, found, votes);
  if (longest_ > 1 && (shortest_ > 1 || found == kPlenty)) search(longer_runs_, kMostOccurrences, end, found, votes);
}

std::size_t OwnText::bucket(int order, int end) const {
  std::uint32_t hash = 0;
  for (int at = std::max(end + 1 - order, 0); at <= end; ++at) hash = (hash + stream_.at(at) + 1) * 0x9E3779B1U;
  return hash >> (32 - kBucketBits);
}

void OwnText::catch_up(Index& index) const {
  index.latest.resize(std::size_t{1} << kBucketBits, -1);
  for (auto end = static_cast<int>(index.previous.size()); end < stream_.committed(); ++end)
    index.previous.push_back(std::exchange(index.latest[bucket(index.order, end)], end));
}

int OwnText::match_length(int end) const {
  const int last = stream_.length() - 1;
  int length = 0;
  while (length < longest_ && length <= end && stream_.at(end - length) == stream_.at(last - length)) ++length;
  return length;
}

void OwnText::search(Index& index, int wanted, int& end, int& found, Votes& votes) const {
  catch_up(index);
  const auto visit = [&](int place) {
    end = place;
    const int length = match_length(place);
    if (length < std::max(shortest_, index.order)) return;
    votes.add(stream_.at(place + 1), length);
    ++found;
  };
  // The draft so far is in no index.
  while (end > stream_.committed() && found < wanted) visit(end - 1);
  for (int place = index.latest[bucket(index.order, stream_.length() - 1)]; place >= 0 && found < wanted;
       place = index.previous[place]) {
    if (place < end) visit(place);
  }
}

}  // namespace outrider
