#include "cache/prefix_tree.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace outrider {
namespace {

// A parent outlives its children, so its address stands for every earlier token, and for the scope.
std::string key_of(const PrefixTree::Node* parent, std::string_view scope, PrefixTree::Content content) {
  std::string key;
  const auto append = [&](const auto& value) { key.append(reinterpret_cast<const char*>(&value), sizeof value); };
  append(reinterpret_cast<std::uintptr_t>(parent));
  key.append(reinterpret_cast<const char*>(content.tokens.data()), content.tokens.size_bytes());
  append(static_cast<int>(content.images.size()));
  for (const PlacedTile& placed : content.images) {
    append(placed.position);
    append(placed.tile->digest);
  }
  if (parent == nullptr) key += scope;
  return key;
}

}  // namespace

std::span<const PlacedTile> tiles_beginning(std::span<const PlacedTile> images, int begin, int end) {
  return {std::ranges::lower_bound(images, begin, {}, &PlacedTile::position),
          std::ranges::lower_bound(images, end, {}, &PlacedTile::position)};
}

PrefixTree::Node* PrefixTree::find(const Node* parent, std::string_view scope, Content content) {
  const auto found = nodes_.find(key_of(parent, scope, content));
  return found == nodes_.end() ? nullptr : &found->second;
}

PrefixTree::Node& PrefixTree::find_or_add(Node* parent, std::string_view scope, Content content) {
  const auto [entry, added] = nodes_.try_emplace(key_of(parent, scope, content));
  Node& node = entry->second;
  if (added) {
    node.blocks.assign(groups_, kNoBlock);
    node.parent_ = parent;
    node.key_ = &entry->first;
    hold(parent);
  }
  return node;
}

void PrefixTree::hold(Node* node) {
  if (node != nullptr) ++node->holds_;
}

void PrefixTree::release(Node* node) {
  while (node != nullptr && --node->holds_ == 0) nodes_.erase(nodes_.find(*std::exchange(node, node->parent_)->key_));
}

}  // namespace outrider
