#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "sampling/sampling_rules.h"

namespace outrider {

// Chooses beams as Transformers does. It knows only tokens and their log-probabilities.
class BeamSearch {
 public:
  using Path = std::vector<TokenLogprobs>;

  // `rules.params.max_tokens` must be set.
  explicit BeamSearch(const SamplingRules& rules);

  // How many of each beam's likeliest tokens it needs.
  int alternatives() const { return width_ + static_cast<int>(end_tokens_.size()); }
  int beams() const { return static_cast<int>(beams_.size()); }
  std::vector<TokenId> tokens_of(int beam) const;
  TokenId last_token(int beam) const { return nodes_[beams_[beam].node].scores.chosen.token; }

  // `top` is from best to worst.
  void offer(int beam, std::vector<Logprob> top) { beams_[beam].offer = std::move(top); }
  bool has_offer(int beam) const { return beams_[beam].offer.has_value(); }
  // Once all have offered. Returns the beam that each new one continues, or none if the search is over.
  std::vector<int> advance();

  // From best to worst. There are fewer than its width only if the tokens that may follow have run out.
  std::vector<Path> results() const;

 private:
  static constexpr int kRoot = -1;

  struct Node {
    int parent;
    TokenLogprobs scores;
  };

  struct Beam {
    int node = kRoot;
    double score = 0;  // The sum of its log-probabilities, or once it has ended, that with the length penalty.
    std::optional<std::vector<Logprob>> offer;
  };

  int add_node(const Beam& parent, const Logprob& chosen);
  double penalized(double logprob) const;
  bool can_improve() const;
  Path path_to(int node) const;

  int width_;
  int most_tokens_;
  double length_penalty_;
  bool stops_early_;
  int reported_;  // Alternatives.
  std::vector<TokenId> end_tokens_;
  int length_ = 0;
  std::vector<Node> nodes_;
  std::vector<Beam> beams_;
  std::vector<Beam> ended_;
};

}  // namespace outrider
