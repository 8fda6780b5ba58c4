#include "sampling/thinking_budget.h"

#include <algorithm>

namespace outrider {

ThinkingBudget::ThinkingBudget(const ReasoningMarks& marks, int budget, const Vocabulary& vocabulary)
    : begin_(vocabulary.tokenizer->encode(marks.is_open ? "" : marks.begin, false)),
      end_(vocabulary.tokenizer->encode(marks.end, false)),
      budget_(budget) {
  for (const TokenId token : vocabulary.tokenizer->encode(marks.last_words + marks.end, false))
    masks_.push_back(vocabulary.mask_of({&token, 1}));
}

std::span<const std::uint32_t> ThinkingBudget::allowed(std::span<const TokenId> output,
                                                       std::span<const TokenId> ahead) const {
  if (std::ssize(output) + std::ssize(ahead) < budget_) return {};
  std::vector<TokenId> tokens(output.begin(), output.end());
  tokens.insert(tokens.end(), ahead.begin(), ahead.end());
  const auto opening = std::ranges::search(tokens, begin_);
  if (opening.size() != begin_.size()) return {};
  const std::span<const TokenId> thought(opening.end(), tokens.end());
  const auto beyond = std::ssize(thought) - budget_;
  if (beyond < 0 || beyond >= std::ssize(masks_) || !std::ranges::search(thought, end_).empty()) return {};
  return masks_[beyond];
}

}  // namespace outrider
