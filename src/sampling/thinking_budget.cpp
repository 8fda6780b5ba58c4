#include "sampling/thinking_budget.h"

#include <algorithm>

#include "grammar/end_of_reasoning.h"

namespace outrider {
namespace {

// How many of the mark's tokens a text ends with, if it ended with `matched` of them before `token`.
std::size_t matched_after(std::span<const TokenId> mark, std::size_t matched, TokenId token) {
  const std::span<const TokenId> tail = mark.first(matched);
  for (std::size_t kept = matched + 1; kept-- > 0;) {
    if (mark[kept] == token && std::ranges::equal(mark.first(kept), tail.last(kept))) return kept + 1;
  }
  return 0;
}

}  // namespace

ThinkingBudget::ThinkingBudget(const ReasoningMarks& marks, int budget, const Vocabulary& vocabulary)
    : begin_(vocabulary.tokenizer->encode(marks.is_open ? "" : marks.begin, false)),
      end_(vocabulary.tokenizer->encode(grammar::end_of_reasoning(marks, *vocabulary.tokenizer), false)),
      budget_(budget) {
  for (const TokenId token : vocabulary.tokenizer->encode(marks.last_words + marks.end, false))
    masks_.push_back(vocabulary.mask_of({&token, 1}));
}

void ThinkingBudget::advance(Progress& progress, TokenId token) const {
  if (progress.of_begin < begin_.size()) {
    progress.of_begin = matched_after(begin_, progress.of_begin, token);
  } else if (progress.of_end < end_.size()) {
    // Once forcing has begun, it goes on to its last token.
    if (progress.spent++ < budget_) progress.of_end = matched_after(end_, progress.of_end, token);
  }
}

std::span<const std::uint32_t> ThinkingBudget::allowed(Progress progress, std::span<const TokenId> ahead) const {
  for (const TokenId token : ahead) advance(progress, token);
  const bool is_inside = progress.of_begin == begin_.size() && progress.of_end < end_.size();
  const std::int64_t beyond = progress.spent - budget_;
  if (!is_inside || beyond < 0 || beyond >= std::ssize(masks_)) return {};
  return masks_[beyond];
}

}  // namespace outrider
