#include "speculation/proposers/recurrent_track.h"

#include <algorithm>
#include <optional>

namespace outrider {

// A state cannot be cut back, so the settled one takes only committed tokens. Each step's first guess runs the rest
// from there, and leaves a second state for the chain.
class RecurrentTracks::Track final : public NeuralProposer::Track {
 public:
  Track(const Stream& followed, RecurrentTracks& owner, int context, int block_size)
      : NeuralProposer::Track(followed), free_pairs_(owner.free_pairs_), context_(context), block_size_(block_size) {
    take_pair();
  }
  ~Track() override {
    if (pair_ >= 0) free_pairs_.push_back(pair_);
  }

  // Only at position zero is a state made empty.
  bool can_guess() const override {
    return pair_ >= 0 && stream.length() <= context_ && (settled_ > 0 || first_position() == 0) &&
           first_position() <= stream.first_possible_last();
  }
  int backlog() const override {
    return stream.length() - (guessed_ ? *guessed_ : next_position() + stream.uncertain());
  }

  void add_guess(DraftPass& pass) override {
    const int first = guessed_.value_or(next_position());
    pass.add_rows(stream, first, stream.length() - first, first_position());
    pass.add_output(stream);
    ForwardBatch::Sequence& rows = pass.batch.sequences.back();
    rows.state = guessed_ ? chain_state() : settled_state();
    if (!guessed_) {
      settled_ = stream.first_possible_last();
      rows.drafts = stream.length() - settled_;
      pass.batch.add_save({{stream.length() - 1 - stream.uncertain(), stream.shift()}, chain_state()});
    }
    guessed_ = stream.length();
  }

  // As far as a long prompt has blocks yet.
  void add_backlog(DraftPass& pass, int rows) override {
    const int first = next_position();
    const int end = std::min({first + rows, stream.first_possible_last(),
                              static_cast<int>(stream.table.draft_blocks().size()) * block_size_});
    if (end <= first || !can_guess()) return;
    pass.add_rows(stream, first, end - first, first_position());
    pass.batch.sequences.back().state = settled_state();
    settled_ = end;
  }

  std::vector<int> expect_states(int /*end*/, int /*count*/) override {
    guessed_.reset();
    take_pair();
    return {};
  }

 private:
  int settled_state() const { return 2 * pair_; }
  int chain_state() const { return 2 * pair_ + 1; }
  int first_position() const { return stream.table.first_draft_block() * block_size_; }
  // It skips what the target has given back.
  int next_position() const { return std::max(settled_, first_position()); }

  void take_pair() {
    if (pair_ >= 0 || free_pairs_.empty()) return;
    pair_ = free_pairs_.back();
    free_pairs_.pop_back();
  }

  std::vector<int>& free_pairs_;
  int context_;
  int block_size_;
  int pair_ = -1;
  int settled_ = 0;
  std::optional<int> guessed_;  // How many positions the chain's state has, in this step.
};

// Beyond so many sequences, drafts seldom pay.
int RecurrentTracks::plan(int sequences) {
  constexpr int kMostPairs = 32;
  while (pairs_ < std::min(sequences, kMostPairs)) free_pairs_.push_back(pairs_++);
  return 2 * pairs_;
}

std::unique_ptr<NeuralProposer::Track> RecurrentTracks::follow(const Stream& stream, int context, int block_size) {
  return std::make_unique<Track>(stream, *this, context, block_size);
}

}  // namespace outrider
