#pragma once

#include <vector>

#include "speculation/proposers/votes.h"
#include "speculation/stream.h"

namespace outrider {

// Finds a stream's last tokens in its own text, at a cost that does not grow with that text.
class OwnText {
 public:
  OwnText(const Stream& stream, int shortest_match, int longest_match);

  // From the latest occurrence back.
  void vote(Votes& votes);

 private:
  // Chains the committed positions at which runs of `order` tokens with the same hash end.
  struct Index {
    int order;
    std::vector<int> latest;    // For each hash.
    std::vector<int> previous;  // For each position.
  };

  struct Match {
    int end;
    int length;
  };

  std::size_t bucket(const Index& index, int end) const;
  void catch_up(Index& index) const;
  int match_length(int end) const;
  // Returns whether some of the last vote's matches go on through the chain's new token, and are long enough to
  // outweigh any others.
  bool extend_matches();
  // Goes on back from `end`, which it moves, until there are `wanted` matches.
  void search(Index& index, std::size_t wanted, int& end);

  const Stream& stream_;
  int shortest_;
  int longest_;
  Index single_tokens_{1};
  Index longer_runs_;
  std::vector<Match> matches_;
  int matched_length_ = 0;  // The stream's, when those were found.
};

}  // namespace outrider
