#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/token.h"

// Flat tables of strings: a few allocations for any number of tokens, so that they load fast and stay small.
namespace outrider::tokenization {

// Tables are indexed by id, so one wild id must not size them.
inline constexpr TokenId kMaxTokenId = (1 << 24) - 1;

// Throws Error unless 0 <= id <= kMaxTokenId.
TokenId checked_token_id(std::int64_t id);

class StringList {
 public:
  void push_back(std::string_view text);
  std::size_t size() const { return bounds_.size() - 1; }
  std::string_view operator[](std::size_t i) const { return {text_.data() + bounds_[i], bounds_[i + 1] - bounds_[i]}; }

 private:
  std::vector<char> text_;
  std::vector<std::uint32_t> bounds_ = {0};
};

// Maps pieces to ids and back. Of two entries with one piece or one id, the later wins.
class Vocabulary {
 public:
  Vocabulary() : Vocabulary({}, {}) {}
  Vocabulary(StringList pieces, std::vector<TokenId> ids);

  // One more than the highest id.
  TokenId size() const { return static_cast<TokenId>(entry_of_id_.size()); }
  // Empty for an unknown id.
  std::string_view piece(TokenId id) const;
  // kNoToken for an unknown piece.
  TokenId find(std::string_view piece) const;

 private:
  std::size_t slot_of(std::string_view piece) const;

  StringList pieces_;
  std::vector<TokenId> ids_;
  std::vector<std::int32_t> entry_of_id_;
  std::vector<std::int32_t> slots_;  // Entries, by open addressing.
};

// Finds which of a set of strings a text begins with, by narrowing a range of the sorted set byte by byte.
class PrefixIndex {
 public:
  struct Entry {
    std::string_view key;  // Not owned.
    std::int32_t value;
  };

  PrefixIndex() = default;
  explicit PrefixIndex(std::vector<Entry> entries);

  bool empty() const { return entries_.empty(); }

  // Calls visit(entry) for each non-empty key that begins the non-empty `text`, shortest first.
  template <typename Visit>
  void for_each_prefix(std::string_view text, Visit visit) const {
    const auto lead = static_cast<unsigned char>(text.front());
    auto low = entries_.begin() + first_with_lead_[lead];
    auto high = entries_.begin() + first_with_lead_[lead + 1];
    for (std::size_t depth = 1; low != high; ++depth) {
      for (; low != high && low->key.size() == depth; ++low) visit(*low);
      if (depth == text.size()) return;
      const auto byte = static_cast<unsigned char>(text[depth]);
      const auto byte_of = [depth](const Entry& entry) { return static_cast<unsigned char>(entry.key[depth]); };
      low = std::partition_point(low, high, [&](const Entry& entry) { return byte_of(entry) < byte; });
      high = std::partition_point(low, high, [&](const Entry& entry) { return byte_of(entry) == byte; });
    }
  }

 private:
  std::vector<Entry> entries_;
  std::array<std::uint32_t, 257> first_with_lead_{};
};

}  // namespace outrider::tokenization
