#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "models/layers/pass_size.h"
#include "models/weights/weight_loader.h"
#include "speculation/state_store.h"
#include "speculation/stream.h"

namespace outrider {

// One pass of a neural proposer, as plain data. Each sequence that has output rows gets as many guesses.
struct DraftPass {
  std::uint64_t id = 0;
  AdapterId owner = 0;  // The adapter whose own proposer it is for.
  int depth = 0;        // Of the chains so far.
  ForwardBatch batch;
  std::vector<AdapterId> adapters;    // For each sequence.
  std::vector<FutureInt> state_rows;  // For each row: where the proposer's store has the state that it reads, if any.
  int guesses = 0;
  int first_future = 0;  // Each guess takes two.
  bool reads_target_cache = false;
  bool is_pruned = false;  // Whether only the commonest tokens are scored.

  // A sequence of the stream's positions from `first`.
  void add_rows(const Stream& stream, int first, int count, int first_position);
  // A sequence of other tokens, which follow the step in flight however many drafts that accepts.
  void add_shifted_rows(const Stream& stream, std::span<const TokenId> tokens, int first, int first_position);
  // Makes the last rows output rows.
  void add_outputs(int count);
  // Makes the stream's last token, which must have been added last, an output row.
  void add_output(const Stream& stream);
};

// A draft model or head. Its tracks plan passes on the engine's thread without touching the device, and every rank that
// holds it runs them. A pass guesses one token for each stream, so that guessing can stop as soon as it stops paying,
// or else a whole block.
class NeuralProposer {
 public:
  // Its state for one stream, from the stream's admission until it ends or is preempted.
  class Track {
   public:
    explicit Track(const Stream& followed) : stream(followed) {}
    virtual ~Track() = default;

    virtual bool can_guess() const = 0;
    // The rows that must be run before a guess, the guess's own included.
    virtual int backlog() const { return 1; }
    // Adds any rows that must be cached by a pass of their own, just before that of the guess.
    virtual void add_context(DraftPass& /*pass*/) {}
    virtual void add_guess(DraftPass& pass) = 0;
    // Adds up to so many rows of the backlog, which guess nothing.
    virtual void add_backlog(DraftPass& /*pass*/, int /*rows*/) {}

    // The target has been launched on the positions up to at most `end`, and will have states for the last `count`.
    // Returns the rows of the store that are to get the last few of those.
    virtual std::vector<int> expect_states(int end, int count) = 0;
    // That step is committed. The target's cache holds `computed` positions, of which the last few were the chain's.
    virtual void advance(int /*computed*/, int /*accepted_chain*/) {}

    const Stream& stream;
  };

  // What it asks of the target.
  struct Needs {
    // The inputs of these layers, side by side, are its states. With none, the final normalized state is.
    std::vector<int> taps;
    bool every_position = false;  // Otherwise at most the state that gave the latest token.
    std::int64_t cache_bytes_per_slot = 0;
    int longest_chain = std::numeric_limits<int>::max();
    bool reads_target_cache = false;
    // If not zero, one pass makes all `longest_chain` guesses, with so many rows for each stream.
    int block_rows = 0;
  };

  struct Limits {
    int sequences = 0;
    int rows = 0;         // Of one of its passes.
    int prompt_rows = 0;  // Of one of the target's.
  };

  // A pass as one rank runs it.
  struct Input {
    const PagedBatch& batch;
    int depth = 0;
    FutureInts state_rows;
    std::span<const AdaptedRows> adapted;
    std::function<void()> between_layers;
  };

  // Changes a guess's logits by what they are too early to know, such as the guess before it. It runs on the first rank
  // alone, for some streams' guesses at one depth, and then for the same streams' at the next.
  class LogitsProcessor {
   public:
    virtual ~LogitsProcessor() = default;

    // May return two logits for each guess: that it is accepted, and that it is not.
    virtual Rows process(Rows states, FutureInts previous_tokens, int depth, Rows logits) = 0;
  };

  // The logits are head(norm(states)).
  struct Output {
    Rows states;
    const Linear* head = nullptr;
    const Norm* norm = nullptr;
    int rows_each = 1;  // Of a stream. All but the first few guess.
    int first_guess = 0;
    LogitsProcessor* processor = nullptr;
  };

  // A head with a reduced vocabulary gives the token of each of its columns.
  explicit NeuralProposer(Rank& rank, std::span<const TokenId> column_tokens = {});
  virtual ~NeuralProposer() = default;

  Rank& rank() const { return rank_; }
  StateStore& store() { return store_; }
  const ReducedVocabulary& vocabulary() const { return vocabulary_; }

  // The first rows of its head, or null. They are the commonest tokens', since tokenizers number those first.
  const Linear* pruned_head() const { return pruned_head_ ? &*pruned_head_ : nullptr; }
  // Declares those, if the head is large enough for that to pay.
  void prune(WeightLoader& loader);

  virtual Needs needs() const = 0;
  // Of one guess.
  virtual PassSize pass_size() const = 0;
  virtual void plan_buffers(BufferPlan& plan, const Limits& limits) = 0;
  virtual void allocate_cache(int /*blocks*/, int /*block_size*/) {}

  // The target starts on the stream with `computed` positions in its cache.
  virtual std::unique_ptr<Track> follow(const Stream& stream, int computed) = 0;
  virtual Output forward(const Input& input) = 0;

 private:
  // The head of all its guesses, if that has a column for every token.
  virtual const Linear* whole_head() const { return nullptr; }

  Rank& rank_;
  StateStore store_;
  IntBuffer column_tokens_;
  IntBuffer token_columns_;
  ReducedVocabulary vocabulary_;
  std::optional<Linear> pruned_head_;
};

}  // namespace outrider
