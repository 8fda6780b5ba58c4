#pragma once

#include <span>
#include <vector>

#include "outrider/token.h"

namespace outrider {

// Everything that one pass of a model computes, as plain data. Prompts, decoding and draft trees are all just rows.
struct StepPlan {
  static constexpr int kNoParent = -1;

  struct Row {
    TokenId token = 0;
    int position = 0;
    int parent = kNoParent;  // The row of the token before it, unless that is already cached.
    int slot = 0;            // Where its key and value go: block * block_size + offset.
  };

  // A sequence's rows begin with a chain of consecutive positions, each in the slot that the block table gives it.
  // Any others are branches of a draft tree, which borrow the slots of the positions after the chain.
  struct Sequence {
    int first_row = 0;
    int chain_rows = 0;
    int rows = 0;
    int first_position = 0;  // Positions before this are not attended to.
    std::vector<int> blocks;
  };

  int block_size = 0;
  std::vector<Row> rows;
  std::vector<Sequence> sequences;
  // Ascending rows whose final state is wanted. The others only need to reach the cache.
  std::vector<int> output_rows;

  int slot_of(const Sequence& sequence, int position) const {
    return sequence.blocks[position / block_size] * block_size + position % block_size;
  }

  // Starts a sequence, to which the next two methods add rows. They return the last row's index.
  void add_sequence(std::span<const int> blocks, int first_position = 0);
  int add_chain(std::span<const TokenId> tokens, int position);
  int add_branch(TokenId token, int parent);
};

}  // namespace outrider
