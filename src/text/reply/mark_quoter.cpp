#include "text/reply/mark_quoter.h"

#include <algorithm>
#include <utility>

namespace outrider::reply {

std::vector<std::string_view> token_marks_of(const std::vector<std::string_view>& marks, const Tokenizer& tokenizer) {
  std::vector<std::string_view> found;
  for (const std::string_view mark : marks) {
    const std::optional<TokenId> token = tokenizer.find(mark);
    if (token && tokenizer.bytes(*token).ends_with(mark)) found.push_back(mark);
  }
  return found;
}

MarkQuoter::MarkQuoter(std::vector<std::string_view> token_marks) : marks_(std::move(token_marks)) {
  for (const std::string_view mark : marks_) longest_ = std::max(longest_, mark.size());
}

std::string MarkQuoter::push(std::string_view token) {
  std::string quoted;
  std::size_t taken = 0;
  for (const char c : token) {
    tail_ += c;
    ++taken;
    const auto is_spelled = [&](std::string_view mark) { return mark.size() > taken && tail_.ends_with(mark); };
    if (std::ranges::any_of(marks_, is_spelled)) quoted += kQuote;
    quoted += c;
  }
  tail_.erase(0, tail_.size() - std::min(tail_.size(), longest_));
  return quoted;
}

std::string without_quotes(std::string_view text) {
  std::string plain(text);
  std::erase(plain, kQuote);
  return plain;
}

}  // namespace outrider::reply
