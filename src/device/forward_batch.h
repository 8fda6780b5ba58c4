#pragma once

#include <algorithm>
#include <any>
#include <array>
#include <span>
#include <vector>

#include "device/futures.h"

namespace outrider {

inline constexpr int kNoState = -1;

// Copies a sequence's recurrent state to another, once its chain has computed a position.
struct StateSave {
  FutureInt position;
  int state = kNoState;
};

// The rows of one forward pass, as plain data. Prompts, decoding and draft trees are all just rows.
struct ForwardBatch {
  static constexpr int kNoParent = -1;

  struct Row {
    TokenId token = kNoToken;  // It may be a placeholder.
    int position = 0;
    int parent = kNoParent;  // The row of the token before it, unless that is already cached.
    // In attention that is not causal, it sees so many positions of its chain after its own. With -1 it sees only those
    // before. The last that it sees is never before the previous row's.
    int ahead = 0;
    std::array<int, 3> rotary_shift{};  // What M-RoPE adds to its position for time, height and width.
  };

  // A sequence's rows begin with a chain of consecutive positions. Any others are branches of a draft tree, which
  // borrow the cache slots of the positions after the chain.
  struct Sequence {
    int slot = 0;            // Where the runner keeps its block table.
    int first_position = 0;  // Positions before this are not attended to.
    // A future to add to all its positions, and the most that it can be: the drafts that the step in flight accepts.
    int shift = kNoFuture;
    int most_shift = 0;
    int first_row = 0;
    int chain_rows = 0;
    int rows = 0;
    int state = kNoState;  // Of its recurrent layers.
    int drafts = 0;        // Its last rows, which leave that as it is.
    int saves = 0;         // How many of the batch's are its own.
    int second_text = 0;   // The position from which its tokens have the type 1. Zero is none.
  };

  std::vector<Row> rows;  // Those after the last sequence's are padding.
  std::vector<Sequence> sequences;
  // Ascending rows whose final state is wanted, and then -1 for any padding. The others only need to reach the cache.
  std::vector<FutureInt> output_rows;
  std::vector<StateSave> saves;  // In the sequences' order.
  bool is_padded = false;  // Then its operations must follow from its two counts of rows, so that the pass can recur.

  int size() const { return static_cast<int>(rows.size()); }
  bool outputs_every_row() const;

  // Starts a sequence, to which the next two methods add rows. They return the last row's index.
  void add_sequence(Sequence sequence);
  int add_chain(std::span<const TokenId> tokens, int position);
  int add_branch(TokenId token, int parent);
  void add_save(StateSave save);
  // Up to so many rows and output rows.
  void pad(int row_count, int output_count);
};

// A sequence's blocks, in a device's memory, as [block][group of layers].
struct BlockTableView {
  const int* blocks = nullptr;
  int block_size = 1;
  int groups = 1;

  constexpr int slot_of(int group, int position) const {
    return blocks[position / block_size * groups + group] * block_size + position % block_size;
  }
};

// Which positions a row attends to, besides those that a window rules out.
struct Sight {
  bool is_causal = true;        // Otherwise each row sees as far ahead as the batch says.
  bool extends_window = false;  // Whether that comes on top of its window. Otherwise the window ends there.
  int radius = 0;               // If not zero, it sees no further than this to either side. Not for shifted sequences.

  bool operator==(const Sight&) const = default;
};

// A batch, with what it refers to in a device's memory.
class PagedBatch {
 public:
  static constexpr int kPadding = -1;

  // `tables` has one for each sequence.
  PagedBatch(ForwardBatch batch, std::vector<BlockTableView> tables, const int* futures);

  const ForwardBatch& layout() const { return batch_; }
  int size() const { return batch_.size(); }
  const int* futures() const { return futures_; }
  const BlockTableView& table(int sequence) const { return tables_[sequence]; }
  int sequence_of(int row) const { return row_sequences_[row]; }

  FutureInts tokens() const { return {tokens_, futures_}; }
  FutureInts positions() const { return {positions_, futures_}; }
  FutureInts output_rows() const { return {batch_.output_rows, futures_}; }
  // The position whose cache slot a row takes, which for a branch is not its own.
  FutureInt cached_position(int row) const;
  // The first and the last position that a row may attend to.
  int first_visible(int row, Sight sight) const {
    const int first = batch_.sequences[sequence_of(row)].first_position;
    return sight.radius > 0 ? std::max(first, positions_[row].value - sight.radius) : first;
  }
  FutureInt last_seen(int row, Sight sight) const {
    const int ahead = sight.is_causal ? 0 : batch_.rows[row].ahead;
    return {positions_[row].value + (sight.radius > 0 ? std::min(ahead, sight.radius) : ahead), positions_[row].future};
  }

  // How many positions it sees at most, up to that last one. Zero is all.
  int window_of(int row, int window, Sight sight) const {
    return window > 0 && sight.extends_window ? window + batch_.rows[row].ahead : window;
  }
  // For what a device works out once for all the layers.
  std::any& memo() const { return memo_; }

 private:
  ForwardBatch batch_;
  std::vector<BlockTableView> tables_;
  const int* futures_;
  std::vector<int> row_sequences_;
  std::vector<FutureInt> tokens_;
  std::vector<FutureInt> positions_;
  mutable std::any memo_;
};

}  // namespace outrider
