#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "cache/block_pool.h"
#include "device/draft_tree.h"
#include "sampling/sampler.h"

namespace outrider {

// Names one loading of an adapter on every rank. Zero is the model itself.
using AdapterId = std::uint64_t;

// What a proposer may read of a running sequence.
struct Stream {
  const std::vector<TokenId>& tokens;  // Committed.
  int prompt_size;
  std::string_view scope;  // Nothing learned from a stream's text may reach a stream of another scope.
  const Sampler& sampler;
  // A proposer's blocks are paired with those of the target's first group of layers. If that group has a sliding
  // window, so in effect has the proposer.
  const BlockTable& table;
  int slot = 0;
  AdapterId adapter = 0;
  std::optional<DraftTree> in_flight;  // Of a step that will emit tokens, and is not yet committed.
  std::vector<TokenId> chain;          // Drafted so far for the next step. It may hold placeholders.

  int committed() const { return static_cast<int>(tokens.size()); }
  // Positions are counted as though the step in flight accepted all that it can.
  int uncertain() const { return in_flight ? in_flight->depth : 0; }
  int chain_begin() const { return committed() + (in_flight ? 1 + in_flight->depth : 0); }
  // The position of the latest token, at the least.
  int first_possible_last() const { return chain_begin() - 1 - uncertain(); }
  int length() const { return chain_begin() + static_cast<int>(chain.size()); }
  TokenId at(int position) const {
    if (position < committed()) return tokens[position];
    if (position >= chain_begin()) return chain[position - chain_begin()];
    return placeholder_for(in_flight->token(position - committed()));
  }
  TokenId last() const {
    return chain.empty() && in_flight ? placeholder_for(in_flight->last_token()) : at(length() - 1);
  }
  // Takes a position after the step in flight, less `uncertain`, to where it really is.
  int shift() const { return uncertain() > 0 ? in_flight->accepted() : kNoFuture; }
};

// The token after a stream's chain. Confidences lie from 0 to 1 and only need to rise with the chance of being right.
// A guess that has not been waited for has placeholders, and no confidences.
struct Guess {
  TokenId token = kNoToken;
  float confidence = 0;
  TokenId runner_up = kNoToken;
  float runner_up_confidence = 0;
};

}  // namespace outrider
