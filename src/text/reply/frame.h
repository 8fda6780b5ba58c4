#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/json.h"
#include "outrider/tokenizer.h"
#include "text/reply/scanner.h"

// The fixed texts of a format, given as its models write them. Each is read word by word, whatever space lies between.
namespace outrider::reply {

// What stands before, between and after the parts of something.
struct Frame {
  std::string_view begin;
  std::string_view middle;
  std::string_view end;
};

using Words = std::vector<std::string_view>;

// A word ends at a line break, before < and after >. It has no space at either end.
Words words_of(std::string_view text);

// Takes the word, and the space before it.
Outcome take_word(Scanner& in, std::string_view word);
// Leaves in `words` those that have yet to come.
Outcome take_words(Scanner& in, std::span<const std::string_view>& words);

// Jinja that prints the text.
std::string printed(std::string_view text);

// Makes parts of a structural tag, in which a format's marks are tokens where the tokenizer has them as such.
class FrameGrammar {
 public:
  FrameGrammar(const Words& marks, const Tokenizer& tokenizer) : marks_(marks), tokenizer_(tokenizer) {}

  // Models and their templates differ in the space between words, so it may be absent, and a line break may be double.
  Json of(std::string_view text) const;

 private:
  void add_word(std::string_view word, std::vector<Json>& parts) const;

  const Words& marks_;
  const Tokenizer& tokenizer_;
};

}  // namespace outrider::reply
