#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "engine/scheduling/sequence.h"
#include "engine/search/beam_search.h"

namespace outrider {

using Sequences = std::vector<std::unique_ptr<Sequence>>;

// The sequences that compute one search's beams, which its client never sees. Each is parked after its step, until all
// have had theirs. A beam's first continuation then keeps its sequence. Any other is a fork: a new sequence, which
// shares the whole blocks through the prefix cache, and computes the rest of the last one again.
class BeamSequences {
 public:
  // Returns the first sequence of a search. `samples` are the client's, and never run.
  static std::unique_ptr<Sequence> start(Sequences samples);

  explicit BeamSequences(Sequences samples);

  // From a sequence's step.
  void offer(Sequence& sequence, std::vector<Logprob> top);
  // Between steps. Returns any forks, and discards the sequences that are of no more use.
  Sequences advance();
  // Discards them all.
  void fail(const Finish& cause);

  bool has_offers() const;
  bool is_over() const { return is_over_; }
  // Once it is over, the samples, with their whole replies.
  Sequences take_samples() { return std::exchange(samples_, {}); }

 private:
  std::unique_ptr<Sequence> fork(int beam);
  void make_way();
  void discard_all();
  void fill_samples();

  Sequences samples_;
  BeamSearch search_;
  std::weak_ptr<Submission> request_;  // Of its sequences, which own this.
  std::vector<Sequence*> sequences_;   // For each beam. Null once it has offered and made way.
  int forks_ = 0;
  bool is_over_ = false;
};

}  // namespace outrider
