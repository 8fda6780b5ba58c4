#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/word.h"

namespace outrider::tokenization {

// Cuts or respells a word, handing each result on at once, so that no stage holds a list of words.
using WordSink = std::function<void(Word)>;
using PreTokenizer = std::function<void(Word, const WordSink&)>;

// What becomes of a delimiter.
enum class SplitBehavior : std::uint8_t { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };
// Which words get a leading space.
enum class PrependScheme : std::uint8_t { kAlways, kFirst, kNever };

// With `invert`, the delimiters are what the pattern does not match.
PreTokenizer split_pre_tokenizer(Pattern pattern, SplitBehavior behavior, bool invert = false);
PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex);
PreTokenizer metaspace_pre_tokenizer(std::string replacement, PrependScheme scheme, bool split);
PreTokenizer digits_pre_tokenizer(bool individual_digits);
PreTokenizer punctuation_pre_tokenizer(SplitBehavior behavior);
PreTokenizer whitespace_pre_tokenizer();
PreTokenizer whitespace_split_pre_tokenizer();
PreTokenizer bert_pre_tokenizer();

}  // namespace outrider::tokenization
