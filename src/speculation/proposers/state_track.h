#pragma once

#include <deque>
#include <vector>

#include "speculation/neural_proposer.h"
#include "speculation/proposers/block_tags.h"

namespace outrider {

// For heads that cache something of the target's state at every position. The states wait in the store until a pass
// takes them.
//
// Position t holds the state of position t - 1. That is one later than in training, which RoPE cannot tell. An EAGLE
// head pairs that state with token t, so a block depends on no token after it, and the prefix cache serves the head
// too.
class StateTrack : public NeuralProposer::Track {
 public:
  // How many rows of the store the tracks may borrow.
  static int lent_rows(const NeuralProposer::Limits& limits);

  // The target's first state will be that of position `computed`, so the head's first row is the next.
  StateTrack(const Stream& followed, int computed, StateStore& store, BlockTags& tags)
      : Track(followed), store_(store), tags_(tags), first_position_(computed + 1), cached_(computed + 1) {}
  ~StateTrack() override { restart_at(0); }

  bool can_guess() const override;
  int backlog() const override { return guesses_ > 0 ? 1 : waiting() - stream.uncertain(); }
  void add_backlog(DraftPass& pass, int rows) override;
  std::vector<int> expect_states(int end, int count) override;
  void advance(int computed, int accepted_chain) override;

 protected:
  // Leaves out the states of positions that have no blocks.
  int ready();
  // Adds a sequence of the first so many of those, after `ready`.
  void add_waiting(DraftPass& pass, int count);
  // Adds a sequence from position `first` on, which follows the step in flight. Its first rows take the waiting states.
  void add_shifted(DraftPass& pass, std::span<const TokenId> tokens, int first);

  std::size_t guesses_ = 0;  // The passes that have guessed for the next step.

 private:
  int waiting() const { return static_cast<int>(waiting_.size()); }
  int take_waiting();
  void restart_at(int position);
  // Returns the first position that they attend to.
  int begin_rows(int first, int count);
  void take_states(DraftPass& pass, int count);
  void tag_blocks();

  StateStore& store_;
  BlockTags& tags_;
  int first_position_;
  int cached_;               // The end of the positions that were made from the target's states.
  std::deque<int> waiting_;  // The store's rows of the target's states for the positions after those.
  int steps_behind_ = 0;
  BlockTags::Cursor tagged_;
};

}  // namespace outrider
