#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory_resource>
#include <optional>
#include <vector>

#include "outrider/token.h"

namespace outrider::tokenization {

// The merges that may apply to a word, in order of rank and then of position.
//
// A short word needs only a heap. A long word's would outgrow the caches, so its candidates wait in a list for each
// rank, and the heap gets only the rare ones whose rank has already had its turn.
class MergeQueue {
 public:
  struct Candidate {
    std::uint64_t rank_then_position;
    TokenId merged;

    std::int32_t at() const { return static_cast<std::int32_t>(rank_then_position & 0xFFFFFFFFU); }
    bool operator>(const Candidate& other) const { return rank_then_position > other.rank_then_position; }
  };

  MergeQueue(std::size_t symbols, std::pmr::memory_resource* memory)
      : heap_(memory), rank_(symbols < kLongWord ? std::numeric_limits<std::uint32_t>::max() : 0) {
    if (symbols < kLongWord) heap_.reserve(symbols);
  }

  void push(std::uint32_t rank, std::int32_t at, TokenId merged) {
    if (rank > rank_) return later_.try_emplace(rank, Round{merged}).first->second.positions.push_back(at);
    heap_.push_back(candidate(rank, at, merged));
    std::push_heap(heap_.begin(), heap_.end(), std::greater<>());
  }

  std::optional<Candidate> pop() {
    if (heap_.empty() && round_.positions.empty() && !begin_round()) return {};
    if (!round_.positions.empty()) {
      const Candidate listed = candidate(rank_, round_.positions.back(), round_.merged);
      if (heap_.empty() || heap_.front() > listed) {
        round_.positions.pop_back();
        return listed;
      }
    }
    std::pop_heap(heap_.begin(), heap_.end(), std::greater<>());
    const Candidate best = heap_.back();
    heap_.pop_back();
    return best;
  }

 private:
  static constexpr std::size_t kLongWord = 16384;

  // All candidates of one rank.
  struct Round {
    TokenId merged = kNoToken;
    std::vector<std::int32_t> positions;
  };

  static Candidate candidate(std::uint32_t rank, std::int32_t at, TokenId merged) {
    return {(std::uint64_t{rank} << 32) | static_cast<std::uint32_t>(at), merged};
  }

  bool begin_round() {
    if (later_.empty()) return false;
    auto first = later_.extract(later_.begin());
    rank_ = first.key();
    round_ = std::move(first.mapped());
    if (!std::ranges::is_sorted(round_.positions)) std::ranges::stable_sort(round_.positions);
    std::ranges::reverse(round_.positions);
    return true;
  }

  std::pmr::vector<Candidate> heap_;
  std::uint32_t rank_;  // Whose turn it is.
  Round round_;         // Its first position is the last.
  std::map<std::uint32_t, Round> later_;
};

}  // namespace outrider::tokenization
