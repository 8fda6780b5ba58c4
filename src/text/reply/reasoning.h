#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "text/reply/reply_parser.h"
#include "text/reply/scanner.h"

namespace outrider::reply {

// Takes the reasoning from a reply, and gives the rest to the parser of the answer.
class ReasoningParser : public ReplyParser {
 public:
  virtual bool is_inside() const = 0;

  // Pushes the text of one token only to tell whether that is reasoning.
  bool counts_as_reasoning(std::string_view token);
};

struct ReasoningRules;
using ReasoningParserMaker = std::unique_ptr<ReasoningParser> (*)(const ReasoningRules& rules,
                                                                  std::unique_ptr<ReplyParser> answer);

// The habits of one family of models.
struct ReasoningFormat {
  ReasoningParserMaker make_parser;
  std::string_view begin;
  std::string_view end;
  std::vector<std::string_view> marks;  // Those that a tokenizer may have as special tokens.
  bool may_omit_begin = false;
  bool may_end_with_call = false;  // A <tool_call> that no end mark follows has ended the reasoning.

  // These are for a format in which the answer is a message of its own.
  std::string_view next_message;  // Follows the end mark, whether a call or the answer is next.
  std::string_view answer_header;
  std::vector<std::string_view> last_marks;  // Each ends the reply.
};

// By a name of --reasoning-parser. Throws Error for an unknown one.
ReasoningFormat find_reasoning_format(std::string_view name);

// What a request and its prompt say about the reasoning in its reply.
struct ReasoningRules {
  ReasoningParserMaker maker;
  bool starts_inside = false;  // Otherwise there is reasoning only after the begin mark.
  bool may_end_with_call = false;
  bool is_shown = true;
  bool needs_end_mark = false;  // A grammar waits for it, so nothing else ends the reasoning.

  std::unique_ptr<ReasoningParser> make_parser(
      std::unique_ptr<ReplyParser> answer = std::make_unique<ReplyParser>()) const {
    return maker(*this, std::move(answer));
  }
};

template <typename Parser>
std::unique_ptr<ReasoningParser> make_reasoning_parser(const ReasoningRules& rules,
                                                       std::unique_ptr<ReplyParser> answer) {
  return std::make_unique<Parser>(rules, std::move(answer));
}

}  // namespace outrider::reply
