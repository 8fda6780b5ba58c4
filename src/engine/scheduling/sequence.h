#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cache/block_pool.h"
#include "cache/disk_store.h"
#include "engine/loading/served_adapter.h"
#include "engine/output/reply.h"
#include "engine/pooling/pooling_rules.h"
#include "outrider/engine.h"
#include "sampling/sampler.h"
#include "speculation/drafting.h"

namespace outrider {

class BeamSequences;

// What the samples of one request share.
struct Submission {
  RequestId id;
  RequestId group = id;
  std::int64_t tenant = 0;
  std::shared_ptr<ServedAdapter> adapter;  // Null is the model itself.
  SamplingRules rules;
  int prompt_size;
  std::int64_t priority;
  std::string scope;          // Of the prefix cache, and of drafting from other requests' text.
  std::string lasting_scope;  // Of its second tier, where an adapter counts by its contents.
  OutputSink sink;
  std::optional<StateRequest> hidden_states;
  std::optional<PoolingRules> pooling;
  std::vector<PlacedTile> images;
  std::shared_ptr<BeamSequences> beams;  // If its sequences are those of a beam search.
  std::atomic<bool> aborted = false;     // The one field that other threads write.

  int first_wanted_state() const {
    return hidden_states ? hidden_states->first_position : pooling ? pooling->begin : std::numeric_limits<int>::max();
  }
};

// One sample on its way through the engine. It has no phases: only tokens, and how many of them are computed.
struct Sequence {
  static constexpr int kNoSlot = -1;

  Sequence(std::shared_ptr<Submission> submission, std::span<const TokenId> prompt, int sample, std::uint64_t seed)
      : request(std::move(submission)),
        index(sample),
        tokens(prompt.begin(), prompt.end()),
        sampler(request->rules, seed, prompt),
        reply(request->rules, prompt, sample, Clock::now()),
        scored(request->rules.prompt_report ? 0 : request->prompt_size - 1),
        reported(request->first_wanted_state()) {}

  // With the token that a step in flight is sure to add, and with all that it may.
  int size() const { return static_cast<int>(tokens.size()) + (in_flight || is_parked ? 1 : 0); }
  int most_size() const { return size() + (in_flight ? in_flight->depth : 0); }
  int next_position() const { return computed + unsampled; }
  int pending() const { return size() - next_position(); }
  bool has_weights() const { return !request->adapter || weights; }
  bool is_decoding() const { return size() - computed == 1 && size() > request->prompt_size; }
  bool ends_in_flight() const { return in_flight && reply.tokens_left() <= 1; }
  bool awaits_beams() const { return request->beams && (in_flight || is_parked); }
  AdapterId adapter_id() const { return weights ? *weights->id : 0; }

  std::shared_ptr<Submission> request;
  int index;
  std::vector<TokenId> tokens;  // The prompt and the output.
  Sampler sampler;
  Reply reply;
  int scored;         // The positions below this need no logits for the prompt's scores.
  int reported;       // No hidden states below this position are to be reported or pooled.
  int computed = 0;   // The positions that the cache holds, or is sure to once the step in flight is done.
  int unsampled = 0;  // The rows after those, in steps that are launched and not yet sampled.
  int charged = 0;    // The tokens of its prompt that count towards its group's length.
  int preemptions = 0;
  bool is_discarded = false;  // A beam that its search has no more use for.

  // Its dealings with the cache's second tier, since it last lined up.
  struct Offloading {
    std::vector<CacheKey> keys;  // For its first blocks.
    int offered = 0;             // The blocks that have been.
    bool has_sought = false;
    bool is_waiting = false;
    int sought_from = 0;  // What the first tier had then.
    int restored = 0;     // The tokens after those that were to come.
    bool reads_disk = false;
  } offloading;

  // While it runs.
  int slot = kNoSlot;    // Of its block table and history, on the device.
  int sent_history = 0;  // How much of its sampler's is there.
  BlockTable table;
  std::optional<DraftTree> in_flight;  // Of a step that computes its last token, and is not yet committed.
  bool sits_out = false;               // Until that step is.
  bool is_parked = false;              // A beam whose next token its search has yet to choose.
  Residency::Lease lease;  // Kept through preemptions, so that a reply ends on the weights that it began with.
  std::shared_ptr<const AdapterWeights> weights;
  std::unique_ptr<Drafting> drafting;  // While it runs with speculation.
};

}  // namespace outrider
