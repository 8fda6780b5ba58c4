#include "text/tokenizer/added_tokens.h"

namespace outrider::tokenization {

AddedTokenMatcher::AddedTokenMatcher(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::vector<PrefixIndex::Entry> entries;
  for (const AddedToken& token : tokens_) {
    entries.push_back({token.content, static_cast<std::int32_t>(entries.size())});
    if (token.single_word && !word_character_) word_character_ = Pattern::regex(R"([\w\u200C\u200D])");
  }
  index_ = PrefixIndex(std::move(entries));
}

void AddedTokenMatcher::split(Word word, std::vector<TokenId>& ids,
                              const std::function<void(Word)>& encode_between) const {
  const std::string_view text = word.text;
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size() && !index_.empty();) {
    const AddedToken* token = longest_prefix(text.substr(at));
    if (token == nullptr) {
      ++at;
      continue;
    }
    std::size_t begin = at;
    at += token->content.size();
    if (token->single_word && !stands_alone(text.substr(0, begin), text.substr(at))) continue;
    if (token->lstrip && done < begin) begin = done + trim_end(text.substr(done, begin - done)).size();
    if (done < begin) encode_between(word.slice(done, begin));
    ids.push_back(token->id);
    done = token->rstrip ? text.size() - trim_start(text.substr(std::max(at, done))).size() : at;
  }
  if (done < text.size()) encode_between(word.slice(done, text.size()));
}

const AddedToken* AddedTokenMatcher::longest_prefix(std::string_view text) const {
  const AddedToken* longest = nullptr;
  index_.for_each_prefix(text, [&](const PrefixIndex::Entry& entry) { longest = &tokens_[entry.value]; });
  return longest;
}

bool AddedTokenMatcher::stands_alone(std::string_view before, std::string_view after) const {
  std::string neighbours;
  if (!before.empty()) append_character(last_character(before), neighbours);
  if (!after.empty()) append_character(first_character(after), neighbours);
  bool alone = true;
  word_character_->partition(neighbours, [&](std::size_t, std::size_t, bool matched) { alone = alone && !matched; });
  return alone;
}

}  // namespace outrider::tokenization
