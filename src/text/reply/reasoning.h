#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/mark_quoter.h"
#include "text/reply/scanner.h"
#include "text/reply/text_parser.h"

namespace outrider::reply {

class ReasoningParser;
struct ReasoningRules;
using ReasoningParserMaker = std::unique_ptr<ReasoningParser> (*)(const ReasoningRules& rules,
                                                                  std::unique_ptr<TextParser> answer);

// The habits of one family of models.
struct ReasoningFormat {
  ReasoningParserMaker make_parser;
  std::string_view begin;
  std::string_view end;
  std::vector<std::string_view> marks;  // Those that a tokenizer may have as tokens of their own.
  bool may_omit_begin = false;
  bool may_end_with_call = false;  // A call that no end mark follows has ended the reasoning.

  // These are for a format in which the answer is a message of its own.
  std::string_view next_message;  // Follows the end mark, whether a call or the answer is next.
  std::string_view answer_header;
  std::vector<std::string_view> last_marks;  // Each ends the reply.

  // `call_mark` begins the calls that the reply may have, if any.
  ReasoningRules rules(std::string_view call_mark) const;
};

struct NamedReasoningFormat {
  std::vector<std::string_view> names;  // Of --reasoning-parser. The first is the usual one.
  ReasoningFormat format;
};

// Of those with the same marks, the first suits any model.
std::span<const NamedReasoningFormat> reasoning_formats();
// Throws Error for an unknown name.
const ReasoningFormat& find_reasoning_format(std::string_view name);

enum class Thinking : std::uint8_t { kUndecided, kOpen, kOver };

// By the mark with which a prompt ends, so that marks in its messages cannot mislead.
Thinking thinking_after_prompt(std::string_view prompt, std::string_view begin_mark, std::string_view end_mark);
// At the end of a message that the model continues.
Thinking thinking_within(std::string_view text, std::string_view begin_mark, std::string_view end_mark);

// What a request, its prompt and its tokenizer say about the reasoning in its reply.
struct ReasoningRules {
  ReasoningParserMaker maker;
  std::string begin;
  std::string end;
  bool starts_inside = false;  // Otherwise there is reasoning only after the begin mark.
  std::string_view call_mark;  // Unless it is empty, it ends reasoning that no end mark does.
  bool is_shown = true;
  bool precedes_grammar = false;  // Which waits for the end mark, and then binds all the rest.
  std::vector<std::string_view> token_marks;

  std::unique_ptr<ReasoningParser> make_parser(
      std::unique_ptr<TextParser> answer = std::make_unique<TextParser>()) const {
    return maker(*this, std::move(answer));
  }
};

// A part of a reply's text. Marks, headers and the space after them are neither reasoning nor answer.
struct Stretch {
  std::string text;
  bool is_answer = false;
};

// Takes the reasoning from a reply, and gives the rest to the parser of the answer.
class ReasoningParser : public TextParser {
 public:
  explicit ReasoningParser(const ReasoningRules& rules) : quoter_(rules.token_marks) {}

  // In place of `push`, each of these takes the text of one token. `split` returns all the text in order, as soon as it
  // is known what that is.
  bool counts_as_reasoning(std::string_view token);
  std::vector<Stretch> split(std::string_view token, bool is_last);

 protected:
  virtual bool is_inside() const = 0;

  // What the scanner has passed since either was last called.
  std::string_view release_answer() { return release(true); }
  std::string_view release_other() { return release(false); }

  Scanner in_;

 private:
  std::string_view release(bool is_answer);

  MarkQuoter quoter_;
  bool is_splitting_ = false;
  std::vector<Stretch> stretches_;
};

template <typename Parser>
std::unique_ptr<ReasoningParser> make_reasoning_parser(const ReasoningRules& rules,
                                                       std::unique_ptr<TextParser> answer) {
  return std::make_unique<Parser>(rules, std::move(answer));
}

}  // namespace outrider::reply
