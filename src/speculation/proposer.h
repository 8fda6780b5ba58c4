#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "cache/block_pool.h"
#include "device/buffer.h"
#include "models/layers/pass_size.h"
#include "sampling/sampler.h"

namespace outrider {

// What a proposer may read of a running sequence.
struct Stream {
  const std::vector<TokenId>& tokens;  // Committed.
  int prompt_size;
  std::string_view scope;  // Nothing learned from a stream's text may reach a stream of another scope.
  const Sampler& sampler;
  // A proposer's own cache has the slots of the target's first group of layers, so it needs no paging of its own.
  // If that group has a sliding window, so in effect has the proposer.
  const BlockTable& table;
  const std::function<void()>* between_layers = nullptr;  // For long passes to call, as the target's do.
  const Adaptation* adaptation = nullptr;                 // For the proposer's own weights.
  std::vector<TokenId> chain;                             // Drafted so far in this step.

  int committed() const { return static_cast<int>(tokens.size()); }
  int length() const { return committed() + static_cast<int>(chain.size()); }
  TokenId at(int position) const { return position < committed() ? tokens[position] : chain[position - committed()]; }
};

// The token after a stream's chain. Confidences lie from 0 to 1 and only need to rise with the chance of being right.
struct Guess {
  TokenId token = kNoToken;
  float confidence = 0;
  TokenId runner_up = kNoToken;
  float runner_up_confidence = 0;
};

// What the target computed for a stream in one step.
struct Progress {
  int computed = 0;  // The positions that the target's cache now holds.
  Rows states;
  std::span<const int> rows;  // Of `states`: one for each of the last few of those positions.
};

// Guesses tokens, one for each stream at a time, so that its caller can stop as soon as guessing stops paying.
// It can be wrong, late or silent without harm: no guess is ever emitted unless the target chooses it too.
class Proposer {
 public:
  // A proposer's state for one stream, from its admission until it ends or is preempted.
  class Track {
   public:
    explicit Track(const Stream& followed) : stream(followed) {}
    virtual ~Track() = default;

    virtual bool can_guess() const { return true; }
    // The rows that must be run before a guess, the guess's own included.
    virtual int backlog() const { return 1; }
    // After each step's tokens are committed.
    virtual void advance(const Progress& /*progress*/) {}
    // When the stream has ended, while it still holds its blocks.
    virtual void finish() {}

    const Stream& stream;
  };

  // What it asks of the target.
  struct Needs {
    // The inputs of these layers, side by side, are its states. With none, the final normalized state is.
    std::vector<int> taps;
    bool every_position = false;  // Otherwise only the state that gave the latest token.
    std::int64_t cache_bytes_per_slot = 0;
    int longest_chain = std::numeric_limits<int>::max();
  };

  virtual ~Proposer() = default;

  virtual Needs needs() const { return {}; }
  // Of one guess. Empty if guessing costs next to nothing.
  virtual std::optional<PassSize> pass_size() const { return {}; }
  virtual void allocate_cache(int /*blocks*/, int /*block_size*/) {}

  // The target starts on the stream with `computed` positions in its cache.
  virtual std::unique_ptr<Track> follow(const Stream& stream, int computed) = 0;
  // The streams' chains are all of one length.
  virtual void guess(std::span<Track* const> tracks, std::span<Guess> guesses) = 0;
  // Works off up to `rows` of a backlog without guessing. It is timed, so it waits for its device.
  virtual void catch_up(Track& /*track*/, int /*rows*/) {}
};

}  // namespace outrider
