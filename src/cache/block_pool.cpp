#include "cache/block_pool.h"

#include <algorithm>
#include <cassert>

namespace outrider {

BlockPool::BlockPool(int blocks, int block_size) : total_(blocks), block_size_(block_size) {}

// The previous block's entry stands for every earlier token, and for the scope.
std::string BlockPool::key_of(const BlockTable& table, std::string_view scope, std::span<const TokenId> tokens) const {
  const auto block = tokens.subspan(static_cast<std::size_t>(table.published_) * block_size_, block_size_);
  std::string key(reinterpret_cast<const char*>(&table.last_entry_), sizeof table.last_entry_);
  key.append(reinterpret_cast<const char*>(block.data()), block.size_bytes());
  if (table.published_ == 0) key += scope;
  return key;
}

int BlockPool::reuse_prefix(BlockTable& table, std::string_view scope, std::span<const TokenId> tokens) {
  assert(table.blocks_.empty());
  while (table.published_ < std::ssize(tokens) / block_size_) {
    const auto found = index_.find(key_of(table, scope, tokens));
    if (found == index_.end()) break;
    hold(found->second.block);
    table.blocks_.push_back(found->second.block);
    table.last_entry_ = found->second.serial;
    ++table.published_;
  }
  return table.published_ * block_size_;
}

int BlockPool::shortfall(const BlockTable& table, int tokens) const {
  return std::max(0, (tokens + block_size_ - 1) / block_size_ - static_cast<int>(table.blocks_.size()));
}

bool BlockPool::grow(BlockTable& table, int tokens) {
  const int needed = shortfall(table, tokens);
  if (needed > free_blocks()) return false;
  for (int i = 0; i < needed; ++i) table.blocks_.push_back(take());
  return true;
}

void BlockPool::shrink(BlockTable& table, int tokens) {
  // Last block first, so that the end of a prefix is evicted before its start.
  while (std::ssize(table.blocks_) > (tokens + block_size_ - 1) / block_size_) {
    release(table.blocks_.back());
    table.blocks_.pop_back();
  }
  if (table.blocks_.empty()) table = {};
  assert(table.published_ <= std::ssize(table.blocks_));
}

void BlockPool::publish(BlockTable& table, std::string_view scope, std::span<const TokenId> computed) {
  while (table.published_ < std::ssize(computed) / block_size_) {
    const int block = table.blocks_[table.published_];
    // Another sequence may have computed the same block meanwhile. Its entry stays, and this one's continue from it.
    const auto [entry, added] = index_.try_emplace(key_of(table, scope, computed), Entry{block, ++serials_});
    if (added) blocks_[block].key = &entry->first;
    table.last_entry_ = entry->second.serial;
    ++table.published_;
  }
}

int BlockPool::take() {
  int block = 0;
  if (!empty_.empty()) {
    block = empty_.back();
    empty_.pop_back();
  } else if (std::ssize(blocks_) < total_) {
    block = static_cast<int>(blocks_.size());
    blocks_.emplace_back();
  } else {
    block = idle_.front();
    idle_.pop_front();
    index_.erase(index_.find(*blocks_[block].key));
    blocks_[block].key = nullptr;
  }
  hold(block);
  return block;
}

void BlockPool::hold(int block) {
  if (blocks_[block].holders++ > 0) return;
  ++held_;
  if (blocks_[block].key != nullptr) idle_.erase(blocks_[block].idle);
}

void BlockPool::release(int block) {
  if (--blocks_[block].holders > 0) return;
  --held_;
  if (blocks_[block].key != nullptr) {
    blocks_[block].idle = idle_.insert(idle_.end(), block);
  } else {
    empty_.push_back(block);
  }
}

}  // namespace outrider
