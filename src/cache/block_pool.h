#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "outrider/token.h"

namespace outrider {

// The blocks that one sequence holds, in order of position.
class BlockTable {
 public:
  std::span<const int> blocks() const { return blocks_; }

 private:
  friend class BlockPool;

  std::vector<int> blocks_;
  int published_ = 0;             // How many leading blocks the prefix index knows the tokens of.
  std::uint64_t last_entry_ = 0;  // The index's entry for the last of them.
};

// Hands out the KV cache's blocks, and remembers the tokens of full ones so that a later prompt can share them.
//
// The index compares tokens, not hashes of them, so a hit is never wrong. Sequences share only within a `scope`.
// A block that only the index holds counts as free. It is taken last, and the least recently used goes first.
class BlockPool {
 public:
  BlockPool(int blocks, int block_size);

  int block_size() const { return block_size_; }
  int total_blocks() const { return total_; }
  int free_blocks() const { return total_ - held_; }

  // Gives an empty table the longest run of indexed blocks that `tokens` begins with. Returns their tokens' number.
  int reuse_prefix(BlockTable& table, std::string_view scope, std::span<const TokenId> tokens);
  // How many more blocks the table needs to hold that many tokens.
  int shortfall(const BlockTable& table, int tokens) const;
  // Does nothing and returns false if too few blocks are free.
  bool grow(BlockTable& table, int tokens);
  // Gives back the blocks that `tokens` tokens do not need.
  void shrink(BlockTable& table, int tokens);
  // Indexes the full blocks of `computed`, whose keys and values the table must hold.
  void publish(BlockTable& table, std::string_view scope, std::span<const TokenId> computed);

 private:
  struct Entry {
    int block;
    std::uint64_t serial;
  };

  struct Block {
    int holders = 0;
    const std::string* key = nullptr;  // In the index, or null.
    std::list<int>::iterator idle;     // Valid while it is indexed and has no holder.
  };

  std::string key_of(const BlockTable& table, std::string_view scope, std::span<const TokenId> tokens) const;
  int take();
  void hold(int block);
  void release(int block);

  int total_;
  int block_size_;
  int held_ = 0;
  std::vector<Block> blocks_;  // Those ever used. Reusing them first leaves the rest of the cache untouched.
  std::vector<int> empty_;
  std::list<int> idle_;  // Least recently used first.
  std::unordered_map<std::string, Entry> index_;
  std::uint64_t serials_ = 0;
};

}  // namespace outrider
