#include "text/detokenizer.h"

#include <utility>

#include "text/tokenizer/decoder.h"

namespace outrider {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt, const DecodeOptions& options)
    : tokenizer_(&tokenizer), options_(options) {
  // A prompt given as ids may end inside a character, which then began within its last three tokens.
  std::size_t tail = prompt.size();
  for (int shown = 0; tail > 0 && shown < 3;) shown += is_shown(prompt[--tail]) ? 1 : 0;
  for (const TokenId token : prompt.subspan(tail)) push(token);
  after_special_ = false;
  unfinished_in_prompt_ = Detokenizer(*this).finish();
}

std::string Detokenizer::push(TokenId token) {
  if (!is_shown(token)) return {};
  const std::string_view piece = tokenizer_->piece(token);
  const std::string_view bytes = tokenizer_->bytes(token);
  const bool special = tokenizer_->is_special(token);
  const bool between_specials = std::exchange(after_special_, special) && special;

  // The first token of a text may lose a space, by a rule that only the tokenizer knows.
  if (std::exchange(at_start_, false) && tokenization::is_valid_utf8(bytes)) {
    return tokenizer_->decode({&token, 1}, options_);
  }
  std::string text;
  assembler_.append(between_specials && !options_.spaces_between_special_tokens ? piece : bytes,
                    tokenization::replacement_rule(piece), text);
  return without_prompt(std::move(text));
}

std::string Detokenizer::finish() {
  std::string text;
  assembler_.flush(text);
  return without_prompt(std::move(text));
}

// A character that the prompt began belongs to the reply only if the reply completes it.
std::string Detokenizer::without_prompt(std::string text) {
  if (text.empty()) return text;
  if (text.starts_with(unfinished_in_prompt_)) text.erase(0, unfinished_in_prompt_.size());
  unfinished_in_prompt_.clear();
  return text;
}

bool Detokenizer::is_shown(TokenId token) const {
  return !tokenizer_->piece(token).empty() && !(options_.skip_special_tokens && tokenizer_->is_special(token));
}

}  // namespace outrider
