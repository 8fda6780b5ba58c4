#include "cache/prefix_tree.h"

#include <cstdint>
#include <utility>

namespace outrider {
namespace {

// A parent outlives its children, so its address stands for every earlier token, and for the scope.
std::string key_of(const PrefixTree::Node* parent, std::string_view scope, std::span<const TokenId> tokens) {
  const auto address = reinterpret_cast<std::uintptr_t>(parent);
  std::string key(reinterpret_cast<const char*>(&address), sizeof address);
  key.append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
  if (parent == nullptr) key += scope;
  return key;
}

}  // namespace

PrefixTree::Node* PrefixTree::find(const Node* parent, std::string_view scope, std::span<const TokenId> tokens) {
  const auto found = nodes_.find(key_of(parent, scope, tokens));
  return found == nodes_.end() ? nullptr : &found->second;
}

PrefixTree::Node& PrefixTree::find_or_add(Node* parent, std::string_view scope, std::span<const TokenId> tokens) {
  const auto [entry, added] = nodes_.try_emplace(key_of(parent, scope, tokens));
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
