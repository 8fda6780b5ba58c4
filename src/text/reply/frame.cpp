#include "text/reply/frame.h"

#include <nlohmann/json.hpp>

#include "text/reply/call_grammar.h"
#include "text/reply/json_text.h"

namespace outrider::reply {

Words words_of(std::string_view text) {
  Words words;
  while (true) {
    while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
    if (text.empty()) return words;
    const std::size_t closed = std::min(text.find('>'), text.size()) + 1;
    words.push_back(without_trailing_space(text.substr(0, std::min(text.find_first_of("<\n", 1), closed))));
    text.remove_prefix(words.back().size());
  }
}

Outcome take_word(Scanner& in, std::string_view word) {
  in.skip_space();
  if (!in.rest().starts_with(word)) return word.starts_with(in.rest()) ? Outcome::kNotYet : Outcome::kNo;
  in.take(word.size());
  return Outcome::kYes;
}

Outcome take_words(Scanner& in, std::span<const std::string_view>& words) {
  for (; !words.empty(); words = words.subspan(1)) {
    if (const Outcome outcome = take_word(in, words.front()); outcome != Outcome::kYes) return outcome;
  }
  return Outcome::kYes;
}

std::string printed(std::string_view text) { return "{{ " + in_quotes(text) + " }}"; }

Json FrameGrammar::of(std::string_view text) const {
  std::vector<Json> parts = {tag::text("")};
  const auto add_space = [&](std::string_view space) {
    if (space.empty()) return;
    parts.push_back(
        tag::optional(space == "\n" ? tag::one_of({tag::text("\n"), tag::text("\n\n")}) : tag::text(space)));
  };
  for (const std::string_view word : words_of(text)) {
    const std::size_t place = text.find(word);
    add_space(text.substr(0, place));
    add_word(word, parts);
    text.remove_prefix(place + word.size());
  }
  add_space(text);
  return tag::sequence(std::move(parts));
}

void FrameGrammar::add_word(std::string_view word, std::vector<Json>& parts) const {
  for (const std::string_view mark : marks_) {
    const std::size_t place = word.find(mark);
    if (place == std::string_view::npos) continue;
    add_word(word.substr(0, place), parts);
    parts.push_back(tag::mark(mark, tokenizer_));
    return add_word(word.substr(place + mark.size()), parts);
  }
  if (!word.empty()) parts.push_back(tag::text(word));
}

}  // namespace outrider::reply
