#include "grammar/matching/token_index.h"

#include <algorithm>
#include <functional>

#include "text/tokenizer/unicode.h"

namespace outrider::grammar {

TokenTrie::TokenTrie(const std::vector<std::string>& texts, std::vector<TokenId> members) : tokens(std::move(members)) {
  std::ranges::sort(tokens, [&](TokenId a, TokenId b) { return texts[a] < texts[b]; });
  std::vector<int> path;
  const auto climb_to = [&](std::size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes[path.back()].sibling = static_cast<int>(nodes.size());
  };
  std::string_view previous;
  for (int i = 0; i < std::ssize(tokens); ++i) {
    const std::string_view text = texts[tokens[i]];
    climb_to(std::ranges::mismatch(text, previous).in1 - text.begin());
    for (const char byte : text.substr(path.size())) {
      nodes.push_back({static_cast<std::uint8_t>(byte), static_cast<int>(path.size()), 0, i});
      path.push_back(static_cast<int>(nodes.size()) - 1);
    }
    height = std::max(height, static_cast<int>(text.size()));
    previous = text;
  }
  climb_to(0);
  nodes.push_back({0, 0, 0, static_cast<int>(tokens.size())});
}

TokenIndex::TokenIndex(std::vector<std::string> token_texts, std::vector<TokenId> ends)
    : texts(std::move(token_texts)), end_tokens(std::move(ends)) {
  for (const TokenId token : end_tokens) texts[token].clear();
  plain_up_to.fill(no_tokens());
  with_text = no_tokens();
  std::vector<TokenId> members;
  std::vector<TokenId> others;
  for (TokenId token = 0; token < std::ssize(texts); ++token) {
    const std::string& text = texts[token];
    if (text.empty()) continue;
    add_token(with_text, token);
    members.push_back(token);
    const auto size = std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
    if (size <= kLongestPlain && tokenization::is_valid_utf8(text) &&
        std::ranges::all_of(text, [](unsigned char byte) { return is_plain(byte); })) {
      add_token(plain_up_to[size], token);
    } else {
      others.push_back(token);
    }
    if (text.find('"') != std::string::npos || text.find(',', text.find_first_of("[{")) != std::string::npos)
      delimiters.push_back(token);
  }
  for (int size = 1; size <= kLongestPlain; ++size)
    std::ranges::transform(plain_up_to[size], plain_up_to[size - 1], plain_up_to[size].begin(), std::bit_or());
  all = {texts, std::move(members)};
  not_plain = {texts, std::move(others)};
}

bool TokenIndex::is_end(TokenId token) const { return std::ranges::count(end_tokens, token) > 0; }

}  // namespace outrider::grammar
