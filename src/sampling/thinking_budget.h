#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "outrider/request.h"
#include "sampling/vocabulary.h"

namespace outrider {

// Ends a model's reasoning once it has had its tokens, by leaving it no choice but the end mark.
class ThinkingBudget {
 public:
  // How far one reply has come.
  struct Progress {
    std::size_t of_begin = 0;  // The tokens of each mark that have been matched.
    std::size_t of_end = 0;
    std::int64_t spent = 0;
  };

  ThinkingBudget(const ReasoningMarks& marks, int budget, const Vocabulary& vocabulary);

  void advance(Progress& progress, TokenId token) const;
  // Allows one token, or is empty if the token after `progress` and then `ahead` is free.
  std::span<const std::uint32_t> allowed(Progress progress, std::span<const TokenId> ahead) const;

 private:
  std::vector<TokenId> begin_;  // Empty if the reply starts inside the marks.
  std::vector<TokenId> end_;
  std::vector<TokenMask> masks_;  // For each token that is forced.
  int budget_;
};

}  // namespace outrider
