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
  ThinkingBudget(const ReasoningMarks& marks, int budget, const Vocabulary& vocabulary);

  // Allows one token, or is empty if the token after `output` and then `ahead` is free.
  std::span<const std::uint32_t> allowed(std::span<const TokenId> output, std::span<const TokenId> ahead) const;

 private:
  std::vector<TokenId> begin_;  // Empty if the reply starts inside the marks.
  std::vector<TokenId> end_;
  std::vector<TokenMask> masks_;  // For each token that is forced.
  int budget_;
};

}  // namespace outrider
