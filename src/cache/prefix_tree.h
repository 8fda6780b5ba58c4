#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "outrider/image.h"
#include "outrider/token.h"

namespace outrider {

inline constexpr int kNoBlock = -1;

// Those of a prompt's images that begin at these positions.
std::span<const PlacedTile> tiles_beginning(std::span<const PlacedTile> images, int begin, int end);

// The prefixes that the cache knows, a block's worth of tokens to a node. It compares tokens, not hashes of them, so a
// match is never wrong. A node lasts while it is held or has a child, even with no blocks: a sliding window may have
// left only the last blocks of a prefix.
class PrefixTree {
 public:
  class Node {
   public:
    std::vector<int> blocks;   // For each group, or kNoBlock.
    std::optional<int> state;  // Of the recurrent layers, before its last token.

   private:
    friend class PrefixTree;

    Node* parent_ = nullptr;
    const std::string* key_ = nullptr;
    int holds_ = 0;
  };

  explicit PrefixTree(int groups) : groups_(groups) {}

  std::size_t size() const { return nodes_.size(); }

  // A block's tokens, and the images that begin among them. Those are told apart by their digests.
  struct Content {
    std::span<const TokenId> tokens;
    std::span<const PlacedTile> images;
  };

  // A null parent is the root of the scope. A node that is added must then be held.
  Node* find(const Node* parent, std::string_view scope, Content content);
  Node& find_or_add(Node* parent, std::string_view scope, Content content);

  // Both ignore null.
  static void hold(Node* node);
  void release(Node* node);

 private:
  int groups_;
  std::unordered_map<std::string, Node> nodes_;
};

}  // namespace outrider
