#pragma once

#include <list>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "cache/draft_blocks.h"
#include "cache/paging.h"
#include "cache/prefix_tree.h"
#include "cache/state_pool.h"

namespace outrider {

struct StateCopy {
  int from = 0;
  int to = 0;
};

// The blocks that one sequence holds in each group of layers, in order of position, and its recurrent states.
class BlockTable {
 public:
  // A state that is to be saved for the prefix of `end` tokens. It leaves out the last of them, which a hit computes
  // again, as it must anyway for a draft head.
  struct Snapshot {
    int end = 0;
    int state = 0;
    StatePool::Worth worth = StatePool::Worth::kMajor;

    int last_position() const { return end - 2; }
  };

  std::optional<int> state() const { return state_; }
  std::span<const Snapshot> snapshots() const { return snapshots_; }
  // How far the cache had its tokens. A recurrent model goes on from the last snapshot within them.
  int matched() const { return matched_; }

  // Those before `first_block` have been given back. Their entries are valid blocks, but not the sequence's own.
  std::span<const int> blocks(int group = 0) const { return groups_[group].blocks; }
  int first_block(int group = 0) const { return groups_[group].first; }

  // The same in a draft's cache, which has the first group's positions, or where it is short of blocks only the last.
  std::span<const int> draft_blocks() const { return drafts_.blocks; }
  int first_draft_block() const { return drafts_.first; }

  static constexpr int kDraftGroup = -1;
  // Calls visit(group, index, block) for each entry that has got a block since the last call.
  template <typename Visit>
  void take_new_entries(const Visit& visit) {
    for (int group = kDraftGroup; group < std::ssize(groups_); ++group) {
      Group& own = group == kDraftGroup ? drafts_ : groups_[group];
      for (; own.taken < std::ssize(own.blocks); ++own.taken) visit(group, own.taken, own.blocks[own.taken]);
    }
  }

 private:
  friend class BlockPool;

  struct Group {
    std::vector<int> blocks;
    int first = 0;
    int taken = 0;
  };

  std::vector<Group> groups_ = std::vector<Group>(1);
  Group drafts_;
  int published_ = 0;                   // How many leading blocks the prefix tree knows the tokens of.
  PrefixTree::Node* prefix_ = nullptr;  // The node of the last of them.
  int matched_ = 0;
  int reused_ = 0;
  std::optional<int> state_;
  std::vector<Snapshot> snapshots_;
  PrefixTree::Node* latest_snapshot_ = nullptr;  // Of those at whole intervals.
};

// Hands out the KV cache's blocks, and remembers the tokens of full ones so that a later prompt can share them.
// Sequences share only within a `scope`. A block that only the prefix tree holds counts as free. It is taken last, and
// the least recently used goes first.
class BlockPool {
 public:
  BlockPool(int blocks, Paging paging);
  BlockPool(const BlockPool&) = delete;

  const Paging& paging() const { return paging_; }
  int block_size() const { return paging_.block_size; }
  int total_blocks() const { return total_; }
  int free_blocks() const { return total_ - held_; }
  std::size_t known_prefixes() const { return prefixes_.size(); }

  // Gives an empty table the longest prefix of `tokens` that it can go on from. Returns that prefix's length.
  int reuse_prefix(BlockTable& table, std::string_view scope, std::span<const TokenId> tokens,
                   std::span<const PlacedTile> images = {});
  // Takes what a sequence of so many tokens needs for its next step, and in groups without a window for all of them.
  // Does nothing and returns false unless `spare` blocks would stay free.
  bool grow(BlockTable& table, int tokens, int spare = 0);
  // Likewise, but for every one of the tokens in every group.
  bool grow_fully(BlockTable& table, int tokens);
  // Gives back the blocks after `tokens` tokens.
  void shrink(BlockTable& table, int tokens);
  // Gives back those that have left their group's window. Any that are to be published must have been.
  void slide(BlockTable& table, int computed);
  // Offers others the full blocks of `computed`, whose keys and values the table must hold. Returns the snapshots that
  // now lie among them.
  std::vector<BlockTable::Snapshot> publish(BlockTable& table, std::string_view scope,
                                            std::span<const TokenId> computed, std::span<const PlacedTile> images = {});

  // For a table that has only reused a prefix: takes the blocks that a prefix of `tokens` needs to be usable, and for
  // recurrent layers a snapshot, all of which are then to be filled and published. Returns false if there is no room.
  bool grow_to_restore(BlockTable& table, int tokens);
  // For whoever else reads a block that a table holds.
  void hold(int block);
  void release(int block);

  // The rest is for a model with recurrent layers.
  bool is_recurrent() const { return paging_.states > 0; }
  const StatePool& states() const { return states_; }
  StatePool& states() { return states_; }
  // Gives a table its own state, to go on from its prefix. There must be a free one.
  void take_state(BlockTable& table);
  // What the device must copy, in order, before it runs any further row.
  std::vector<StateCopy> take_copies() { return std::exchange(copies_, {}); }
  // Before a step that computes none of the positions before `begin`, and may compute those up to `end`.
  void reserve_snapshots(BlockTable& table, int begin, int end, int prompt_size);

 private:
  struct Block {
    int holders = 0;
    int group = 0;
    PrefixTree::Node* prefix = nullptr;  // If it is published.
    std::list<int>::iterator idle;       // Valid while it is published and has no holder.
  };

  std::vector<PrefixTree::Node*> find_usable_prefix(std::string_view scope, PrefixTree::Content whole, int& matched);
  PrefixTree::Content block_of(PrefixTree::Content whole, int index) const;
  template <typename EndOf>
  bool extend(BlockTable& table, int spare, const EndOf& end_of);
  void add_draft_blocks(BlockTable& table);
  void publish_block(int block, int group, PrefixTree::Node& node);
  std::optional<BlockTable::Snapshot> publish_snapshot(BlockTable& table, int end);
  int take();

  int total_;
  Paging paging_;
  int held_ = 0;
  std::vector<Block> blocks_;  // Those ever used. Reusing them first leaves the rest of the cache untouched.
  std::vector<int> empty_;
  std::list<int> idle_;  // Least recently used first.
  PrefixTree prefixes_;
  StatePool states_;
  DraftBlocks drafts_;
  std::vector<StateCopy> copies_;
};

}  // namespace outrider
