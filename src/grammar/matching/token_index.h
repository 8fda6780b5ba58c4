#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "outrider/token.h"

namespace outrider::grammar {

// A bit for each token.
using Mask = std::vector<std::uint32_t>;

inline bool has_token(const Mask& mask, TokenId token) { return (mask[token / 32] >> token % 32 & 1) != 0; }
inline void add_token(Mask& mask, TokenId token) { mask[token / 32] |= 1U << token % 32; }
inline void remove_token(Mask& mask, TokenId token) { mask[token / 32] &= ~(1U << token % 32); }

// Tokens by their texts. The nodes are in preorder, without the root, and then comes one that only ends the last.
struct TokenTrie {
  struct Node {
    std::uint8_t byte;
    int depth;        // 0 for a first byte.
    int sibling;      // The node after all that continue this one.
    int first_token;  // Those up to the next node's first have this text.
  };

  TokenTrie() = default;
  TokenTrie(const std::vector<std::string>& texts, std::vector<TokenId> members);

  std::vector<Node> nodes;
  std::vector<TokenId> tokens;
  int height = 0;
};

// A vocabulary, arranged for making masks. Most tokens are plain: a few whole characters that JSON need not escape. In
// free text those are allowed all at once, and only the others are tried.
struct TokenIndex {
  static constexpr int kLongestPlain = 16;

  // A token without text is allowed only where a grammar names it, and an end token only at the end.
  TokenIndex(std::vector<std::string> token_texts, std::vector<TokenId> ends);

  static bool is_plain(int byte) { return byte >= 0x20 && byte != '"' && byte != '\\'; }
  bool is_end(TokenId token) const;
  Mask no_tokens() const { return Mask((texts.size() + 31) / 32); }

  std::vector<std::string> texts;
  std::vector<TokenId> end_tokens;
  Mask with_text;
  TokenTrie all;
  TokenTrie not_plain;
  std::array<Mask, kLongestPlain + 1> plain_up_to;  // By the number of characters.
  std::vector<TokenId> delimiters;                  // Those that can end a JSON string, or hold two items of a list.
};

}  // namespace outrider::grammar
