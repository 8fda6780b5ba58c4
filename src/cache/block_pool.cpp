#include "cache/block_pool.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace outrider {
namespace {

// A conversation's next turn may change its prompt's last few tokens, such as those that open the reasoning.
constexpr int kUnsettledTokens = 8;
// A snapshot between the intervals must spare at least this many.
constexpr int kFewestSparedTokens = 32;

}  // namespace

BlockPool::BlockPool(int blocks, Paging paging)
    : total_(blocks),
      paging_(std::move(paging)),
      prefixes_(paging_.groups()),
      states_(paging_.states, prefixes_),
      drafts_(paging_.draft_blocks) {}

PrefixTree::Content BlockPool::block_of(PrefixTree::Content whole, int index) const {
  const int begin = index * block_size();
  return {whole.tokens.subspan(begin, block_size()), tiles_beginning(whole.images, begin, begin + block_size())};
}

// A prefix is usable if each group still has the blocks that its window reaches from there, and if any recurrent
// layers have their state.
std::vector<PrefixTree::Node*> BlockPool::find_usable_prefix(std::string_view scope, PrefixTree::Content whole,
                                                             int& matched) {
  std::vector<PrefixTree::Node*> path;
  std::vector<int> present_since(paging_.groups());
  int usable = 0;
  for (int end = 1; end <= std::ssize(whole.tokens) / block_size(); ++end) {
    PrefixTree::Node* node = prefixes_.find(path.empty() ? nullptr : path.back(), scope, block_of(whole, end - 1));
    if (node == nullptr) break;
    path.push_back(node);
    bool is_usable = true;
    for (int group = 0; group < paging_.groups(); ++group) {
      if (node->blocks[group] == kNoBlock) present_since[group] = end;
      is_usable &= present_since[group] <= paging_.first_block(group, end * block_size());
    }
    if (is_usable) matched = end * block_size();
    if (is_usable && (node->state || !is_recurrent())) usable = end;
  }
  path.resize(usable);
  return path;
}

int BlockPool::reuse_prefix(BlockTable& table, std::string_view scope, std::span<const TokenId> tokens,
                            std::span<const PlacedTile> images) {
  assert(table.blocks().empty());
  const std::vector<PrefixTree::Node*> path = find_usable_prefix(scope, {tokens, images}, table.matched_);
  if (path.empty()) return 0;
  table.published_ = static_cast<int>(path.size());
  table.prefix_ = path.back();
  PrefixTree::hold(table.prefix_);
  table.groups_.resize(paging_.groups());
  for (int group = 0; group < paging_.groups(); ++group) {
    auto& [blocks, first, taken] = table.groups_[group];
    first = paging_.first_block(group, table.published_ * block_size());
    blocks.resize(first);
    for (const PrefixTree::Node* node : std::span(path).subspan(first)) hold(blocks.emplace_back(node->blocks[group]));
  }
  table.drafts_.blocks.resize(table.drafts_.first = drafts_.total() > 0 ? table.first_block() : 0);
  add_draft_blocks(table);
  return table.reused_ = table.published_ * block_size();
}

template <typename EndOf>
bool BlockPool::extend(BlockTable& table, int spare, const EndOf& end_of) {
  table.groups_.resize(paging_.groups());
  std::int64_t needed = spare;
  for (int group = 0; group < paging_.groups(); ++group)
    needed += std::max<std::int64_t>(0, end_of(group) - std::ssize(table.blocks(group)));
  if (needed > free_blocks()) return false;
  for (int group = 0; group < paging_.groups(); ++group) {
    std::vector<int>& blocks = table.groups_[group].blocks;
    for (const int end = end_of(group); std::ssize(blocks) < end;) blocks.push_back(take());
  }
  add_draft_blocks(table);
  return true;
}

// A draft needs its latest positions most, so a sequence that finds no block gives up its earliest.
void BlockPool::add_draft_blocks(BlockTable& table) {
  auto& [drafts, first, taken] = table.drafts_;
  const std::span<const int> blocks = table.blocks();
  while (drafts_.total() > 0 && drafts.size() < blocks.size()) {
    const auto index = static_cast<int>(drafts.size());
    int draft = drafts_.hold(blocks[index]);
    for (; draft == kNoBlock && first < index; ++first) {
      if (blocks_[blocks[first]].holders == 1) drafts_.unpair(blocks[first]);
      draft = drafts_.hold(blocks[index]);
    }
    if (draft == kNoBlock) first = index + 1;
    drafts.push_back(std::max(draft, 0));
  }
}

bool BlockPool::grow(BlockTable& table, int tokens, int spare) {
  return extend(table, spare, [&](int group) { return paging_.end_block(group, table.first_block(group), tokens); });
}

bool BlockPool::grow_fully(BlockTable& table, int tokens) {
  return extend(table, 0, [&](int /*group*/) { return (tokens + block_size() - 1) / block_size(); });
}

void BlockPool::shrink(BlockTable& table, int tokens) {
  const int kept = (tokens + block_size() - 1) / block_size();
  const auto length = [](const BlockTable::Group& group) { return std::ssize(group.blocks); };
  // Last position first, so that the end of a prefix is evicted before its start.
  for (auto end = length(*std::ranges::max_element(table.groups_, {}, length)); end > kept; --end) {
    for (auto& [blocks, first, taken] : table.groups_) {
      if (std::ssize(blocks) < end) continue;
      if (end > first) release(blocks.back());
      blocks.pop_back();
      taken = std::min(taken, static_cast<int>(blocks.size()));
    }
  }
  if (BlockTable::Group& drafts = table.drafts_; std::ssize(drafts.blocks) > kept) {
    drafts.blocks.resize(kept);
    drafts.first = std::min(drafts.first, kept);
    drafts.taken = std::min(drafts.taken, kept);
  }
  assert(kept == 0 || table.published_ <= kept);
  if (kept > 0) return;
  if (table.state_) states_.release(*table.state_);
  for (const BlockTable::Snapshot& snapshot : table.snapshots_) states_.release(snapshot.state);
  prefixes_.release(std::exchange(table, {}).prefix_);
}

void BlockPool::slide(BlockTable& table, int computed) {
  for (int group = 0; group < std::ssize(table.groups_); ++group) {
    auto& [blocks, first, taken] = table.groups_[group];
    for (; first < paging_.first_block(group, computed); ++first) release(std::exchange(blocks[first], 0));
  }
  table.drafts_.first = std::max(table.drafts_.first, table.first_block());
}

bool BlockPool::grow_to_restore(BlockTable& table, int tokens) {
  if (is_recurrent() && states_.free() == 0) return false;
  table.groups_.resize(paging_.groups());
  for (int group = 0; group < paging_.groups(); ++group) {
    auto& [blocks, first, taken] = table.groups_[group];
    for (; first < paging_.first_block(group, tokens); ++first) {
      if (first < std::ssize(blocks)) release(std::exchange(blocks[first], 0));
    }
    blocks.resize(std::max<std::size_t>(blocks.size(), first));
  }
  table.drafts_.blocks.resize(table.drafts_.first = tokens / block_size());
  if (!grow_fully(table, tokens)) return false;
  if (is_recurrent()) table.snapshots_.push_back({tokens, states_.take(StatePool::Worth::kMajor).value()});
  return true;
}

std::vector<BlockTable::Snapshot> BlockPool::publish(BlockTable& table, std::string_view scope,
                                                     std::span<const TokenId> computed,
                                                     std::span<const PlacedTile> images) {
  std::vector<BlockTable::Snapshot> snapshots;
  for (; table.published_ < std::ssize(computed) / block_size(); ++table.published_) {
    PrefixTree::Node& node =
        prefixes_.find_or_add(table.prefix_, scope, block_of({computed, images}, table.published_));
    PrefixTree::hold(&node);
    prefixes_.release(std::exchange(table.prefix_, &node));
    for (int group = 0; group < paging_.groups(); ++group) {
      if (table.published_ >= table.first_block(group))
        publish_block(table.blocks(group)[table.published_], group, node);
    }
    if (const auto snapshot = publish_snapshot(table, (table.published_ + 1) * block_size()))
      snapshots.push_back(*snapshot);
  }
  return snapshots;
}

// Another sequence may have computed the same block. That one stays while it is held. Otherwise it would be evicted
// early, and take the use of all later blocks with it.
void BlockPool::publish_block(int block, int group, PrefixTree::Node& node) {
  if (const int other = node.blocks[group]; other == kNoBlock) {
    PrefixTree::hold(&node);
  } else if (blocks_[other].holders > 0) {
    return;
  } else {
    idle_.erase(blocks_[other].idle);
    blocks_[other].prefix = nullptr;
    empty_.push_back(other);
    drafts_.unpair(other);
  }
  node.blocks[group] = block;
  blocks_[block].group = group;
  blocks_[block].prefix = &node;
}

void BlockPool::take_state(BlockTable& table) {
  const std::optional<int> snapshot = table.prefix_ != nullptr ? table.prefix_->state : std::nullopt;
  if (snapshot) states_.use(*table.prefix_);
  const int state = states_.take(StatePool::Worth::kMajor).value();
  table.state_ = state;
  if (snapshot && snapshot != state) copies_.push_back({*snapshot, state});
}

// Others are likeliest to go on from the end of the prompt, from where it left a known prefix, and from the end of the
// reply, which is within an interval of the latest snapshot.
void BlockPool::reserve_snapshots(BlockTable& table, int begin, int end, int prompt_size) {
  const int interval = paging_.snapshot_interval();
  const int settled = (prompt_size - kUnsettledTokens) / block_size() * block_size();
  for (int prefix = (end + 1) / block_size() * block_size(); prefix >= begin + 2; prefix -= block_size()) {
    const bool is_likely =
        (prefix == settled || prefix == table.matched_) && prefix >= table.reused_ + kFewestSparedTokens;
    if (!is_likely && prefix % interval != 0) continue;
    if (std::ranges::count(table.snapshots_, prefix, &BlockTable::Snapshot::end) > 0) continue;
    const auto worth = is_likely || prefix + interval > end + 1 ? StatePool::Worth::kMajor : StatePool::Worth::kMinor;
    if (const std::optional<int> state = states_.take(worth)) table.snapshots_.push_back({prefix, *state, worth});
  }
}

std::optional<BlockTable::Snapshot> BlockPool::publish_snapshot(BlockTable& table, int end) {
  const auto found = std::ranges::find(table.snapshots_, end, &BlockTable::Snapshot::end);
  if (found == table.snapshots_.end()) return {};
  states_.publish(found->state, *table.prefix_, found->worth);
  const BlockTable::Snapshot published{end, table.prefix_->state.value(), found->worth};
  table.snapshots_.erase(found);
  if (end % paging_.snapshot_interval() != 0) return published;
  if (const PrefixTree::Node* earlier = std::exchange(table.latest_snapshot_, table.prefix_)) states_.demote(*earlier);
  return published;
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
    Block& evicted = blocks_[block];
    evicted.prefix->blocks[evicted.group] = kNoBlock;
    prefixes_.release(std::exchange(evicted.prefix, nullptr));
    drafts_.unpair(block);
  }
  hold(block);
  return block;
}

void BlockPool::hold(int block) {
  if (blocks_[block].holders++ > 0) return;
  ++held_;
  if (blocks_[block].prefix != nullptr) idle_.erase(blocks_[block].idle);
}

void BlockPool::release(int block) {
  if (--blocks_[block].holders > 0) return;
  --held_;
  if (blocks_[block].prefix != nullptr) {
    blocks_[block].idle = idle_.insert(idle_.end(), block);
    drafts_.release(block);
  } else {
    empty_.push_back(block);
    drafts_.unpair(block);
  }
}

}  // namespace outrider
