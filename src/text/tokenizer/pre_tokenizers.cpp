#include "text/tokenizer/pre_tokenizers.h"

#include "text/tokenizer/byte_level.h"

namespace outrider::tokenization {
namespace {

constexpr std::string_view kGpt2Words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Whether two neighbouring stretches, each a delimiter or not, belong to one word.
bool joins(SplitBehavior behavior, bool left_delimits, bool right_delimits) {
  if (behavior == SplitBehavior::kMergedWithPrevious) return !left_delimits && right_delimits;
  if (behavior == SplitBehavior::kMergedWithNext) return left_delimits && !right_delimits;
  return behavior == SplitBehavior::kContiguous && left_delimits == right_delimits;
}

template <typename Sink>
void split_word(Word word, const Pattern& pattern, SplitBehavior behavior, bool invert, const Sink& sink) {
  std::size_t start = 0;
  bool after_delimiter = false;
  pattern.partition(word.text, [&](std::size_t begin, std::size_t end, bool matched) {
    const bool delimits = matched != invert;
    if (!joins(behavior, after_delimiter, delimits)) {
      if (start < begin) sink(word.slice(start, begin));
      start = behavior == SplitBehavior::kRemoved && delimits ? end : begin;
    }
    after_delimiter = delimits;
  });
  if (start < word.text.size()) sink(word.slice(start, word.text.size()));
}

}  // namespace

PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert) {
  return [=, pattern = std::move(pattern)](Word word, const WordSink& sink) {
    split_word(word, pattern, behavior, invert, sink);
  };
}

PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex) {
  std::optional<Pattern> words;
  if (use_regex) words = Pattern::regex(kGpt2Words);
  return [=](Word word, const WordSink& sink) {
    std::string prefixed;
    if (add_prefix_space && !word.text.starts_with(' ')) word.text = prefixed.append(" ").append(word.text);
    std::string spelling;
    const auto respell = [&](Word part) {
      to_byte_level(part.text, spelling);
      sink({spelling, part.begins_text});
    };
    if (words) {
      split_word(word, *words, SplitBehavior::kIsolated, false, respell);
    } else {
      respell(word);
    }
  };
}

PreTokenizer metaspace_pre_tokenizer(std::string replacement, PrependScheme scheme, bool split) {
  const Pattern space = Pattern::literal(" ");
  const Pattern marker = Pattern::literal(replacement);
  return [=, replacement = std::move(replacement)](Word word, const WordSink& sink) {
    std::string text(word.text);
    space.replace_all(text, replacement);
    const bool prepend = scheme == PrependScheme::kAlways || (scheme == PrependScheme::kFirst && word.begins_text);
    if (prepend && !text.starts_with(replacement)) text.insert(0, replacement);
    word.text = text;
    if (split) {
      split_word(word, marker, SplitBehavior::kMergedWithNext, false, sink);
    } else {
      sink(word);
    }
  };
}

PreTokenizer digits_pre_tokenizer(bool individual_digits) {
  return split_pre_tokenizer(Pattern::regex(individual_digits ? R"(\p{N})" : R"(\p{N}+)"), SplitBehavior::kIsolated);
}

PreTokenizer punctuation_pre_tokenizer(SplitBehavior behavior) {
  // ASCII's symbols count as punctuation too.
  return split_pre_tokenizer(Pattern::regex(R"([\p{P}$+<=>^`|~])"), behavior);
}

PreTokenizer whitespace_pre_tokenizer() {
  // Here the joiners are word characters.
  return split_pre_tokenizer(Pattern::regex(R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)"), SplitBehavior::kRemoved,
                             true);
}

PreTokenizer whitespace_split_pre_tokenizer() {
  return split_pre_tokenizer(Pattern::regex(R"(\s+)"), SplitBehavior::kRemoved);
}

PreTokenizer bert_pre_tokenizer() {
  return split_pre_tokenizer(Pattern::regex(R"([^\s\p{P}$+<=>^`|~]+|\S)"), SplitBehavior::kRemoved, true);
}

}  // namespace outrider::tokenization
