#include "engine/search/beam_search.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace outrider {

BeamSearch::BeamSearch(const SamplingRules& rules)
    : width_(rules.params.candidates()),
      most_tokens_(rules.params.max_tokens.value()),
      length_penalty_(rules.params.length_penalty),
      stops_early_(rules.params.early_stopping),
      reported_(rules.report ? rules.report->alternatives : 0),
      end_tokens_(rules.stop_tokens),
      beams_(1) {
  const std::vector<TokenId>& eos = rules.vocabulary->all_eos;
  if (!rules.params.ignore_eos) end_tokens_.insert(end_tokens_.end(), eos.begin(), eos.end());
  std::ranges::sort(end_tokens_);
}

BeamSearch::Path BeamSearch::path_to(int node) const {
  Path path;
  for (; node != kRoot; node = nodes_[node].parent) path.push_back(nodes_[node].scores);
  std::ranges::reverse(path);
  return path;
}

std::vector<TokenId> BeamSearch::tokens_of(int beam) const {
  std::vector<TokenId> tokens(length_);
  for (int node = beams_[beam].node, place = length_; node != kRoot; node = nodes_[node].parent)
    tokens[--place] = nodes_[node].scores.chosen.token;
  return tokens;
}

int BeamSearch::add_node(const Beam& parent, const Logprob& chosen) {
  const std::vector<Logprob>& top = parent.offer.value();
  nodes_.push_back(
      {parent.node, {chosen, {top.begin(), top.begin() + std::min<std::ptrdiff_t>(reported_, std::ssize(top))}}});
  return static_cast<int>(nodes_.size()) - 1;
}

// An extreme penalty would otherwise divide zero by zero.
double BeamSearch::penalized(double logprob) const {
  return logprob == 0 ? 0 : logprob / std::pow(length_, length_penalty_);
}

// By the best beam's score as it stands, although a positive length penalty could yet raise that.
bool BeamSearch::can_improve() const {
  if (beams_.empty()) return false;
  return std::ssize(ended_) < width_ || (!stops_early_ && penalized(beams_.front().score) > ended_.back().score);
}

std::vector<int> BeamSearch::advance() {
  struct Candidate {
    double logprob;
    int beam;
    Logprob token;
  };
  std::vector<Candidate> candidates;
  for (int beam = 0; beam < beams(); ++beam) {
    for (const Logprob& token : beams_[beam].offer.value()) {
      if (std::isfinite(token.logprob)) candidates.push_back({beams_[beam].score + token.logprob, beam, token});
    }
  }
  // No more can be reached: as many as go on, and each beam's ending tokens.
  const auto reached = std::min(candidates.size(), width_ * (1 + end_tokens_.size()));
  std::ranges::partial_sort(candidates, candidates.begin() + static_cast<std::ptrdiff_t>(reached), {},
                            [](const Candidate& one) { return std::tuple(-one.logprob, one.beam, one.token.token); });
  candidates.resize(reached);

  ++length_;
  std::vector<Beam> next;
  std::vector<int> parents;
  for (int rank = 0; rank < std::ssize(candidates) && std::ssize(next) < width_; ++rank) {
    const auto& [logprob, beam, token] = candidates[rank];
    if (length_ < most_tokens_ && !std::ranges::binary_search(end_tokens_, token.token)) {
      next.push_back({add_node(beams_[beam], token), logprob});
      parents.push_back(beam);
    } else if (rank < width_) {
      ended_.push_back({add_node(beams_[beam], token), penalized(logprob)});
    }
  }
  beams_ = std::move(next);
  std::ranges::stable_sort(ended_, std::greater(), &Beam::score);
  if (std::ssize(ended_) > width_) ended_.resize(width_);
  return can_improve() ? parents : std::vector<int>();
}

std::vector<BeamSearch::Path> BeamSearch::results() const {
  std::vector<Path> paths;
  for (const Beam& beam : ended_) paths.push_back(path_to(beam.node));
  return paths;
}

}  // namespace outrider
