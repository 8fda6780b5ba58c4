#pragma once

#include "speculation/neural_proposer.h"

namespace outrider {

// For heads that start from the target's state that gave the latest token, and have no cache. The store holds that
// state in the row of the stream's slot. Every guess is made at that token's position, and sees those before it.
class LastStateTrack : public NeuralProposer::Track {
 public:
  // A head that `is_recurrent` replaces the state with each guess, so it can only go on from guesses of its own.
  LastStateTrack(const Stream& followed, std::size_t longest_chain, bool is_recurrent)
      : Track(followed), longest_chain_(longest_chain), is_recurrent_(is_recurrent) {}

  bool can_guess() const override {
    return has_state_ && stream.chain.size() < longest_chain_ && (!is_recurrent_ || guesses_ == stream.chain.size());
  }

  void add_guess(DraftPass& pass) override {
    const TokenId token = stream.last();
    pass.add_shifted_rows(stream, {&token, 1}, stream.chain_begin() - 1, 0);
    pass.batch.rows.back().ahead = -1;
    pass.add_outputs(1);
    pass.state_rows.push_back({stream.slot});
    ++guesses_;
  }

  std::vector<int> expect_states(int /*end*/, int count) override {
    guesses_ = 0;
    has_state_ = count > 0 && stream.in_flight;
    return has_state_ ? std::vector{stream.slot} : std::vector<int>();
  }

 private:
  std::size_t longest_chain_;
  bool is_recurrent_;
  bool has_state_ = false;
  std::size_t guesses_ = 0;  // For the next step.
};

}  // namespace outrider
