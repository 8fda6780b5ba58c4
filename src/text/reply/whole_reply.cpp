#include "text/reply/whole_reply.h"

#include <utility>

#include "text/detokenizer.h"
#include "text/reply/formats.h"
#include "text/reply/reasoning.h"
#include "text/reply/token_reader.h"

namespace outrider::reply {
namespace {

OutputDelta with_special_tokens(const WholeReply& reply, const Tokenizer& tokenizer) {
  OutputDelta whole;
  whole.finish.emplace();
  Detokenizer detokenizer(tokenizer, {}, {.skip_special_tokens = false, .spaces_between_special_tokens = false});
  for (const TokenId token : reply.tokens) {
    whole.text += detokenizer.push(token);
    whole.tokens.push_back(token);
    whole.text_ends.push_back(whole.text.size());
  }
  whole.text += detokenizer.finish();
  if (reply.stop.empty()) return whole;
  // Its first match that reaches into the last token.
  const std::size_t last = whole.text_ends.size() > 1 ? whole.text_ends.end()[-2] : 0;
  std::size_t end = whole.text.find(reply.stop, last - std::min(last, reply.stop.size() - 1));
  if (end == std::string::npos) end = whole.text.rfind(reply.stop);
  whole.text.resize(std::min(end, whole.text.size()));
  return whole;
}

Thinking thinking_before(const WholeReply& reply, const ReasoningFormat& format) {
  if (reply.has_grammar) return Thinking::kOver;
  return reply.continues_message ? thinking_within(reply.prompt, format.begin, format.end)
                                 : thinking_after_prompt(reply.prompt, format.begin, format.end);
}

}  // namespace

std::vector<ReplyPiece> parse_whole_reply(const WholeReply& reply, const ParserNames& parsers, CallRules rules,
                                          const Tokenizer& tokenizer) {
  auto parser = std::make_unique<TextParser>();
  std::vector<std::string_view> marks;
  std::string_view call_mark;
  if (!parsers.calls.empty()) {
    const CallFormat& format = find_call_format(parsers.calls);
    rules.incremental = false;
    parser = format.make_parser(std::make_shared<const CallRules>(std::move(rules)));
    marks = format.marks;
    call_mark = format.opening;
  }
  if (!parsers.reasoning.empty()) {
    const ReasoningFormat& format = find_reasoning_format(parsers.reasoning);
    const Thinking thinking = thinking_before(reply, format);
    if (thinking != Thinking::kOver || !format.next_message.empty()) {
      ReasoningRules reasoning = format.rules(call_mark);
      reasoning.starts_inside = thinking == Thinking::kOpen || format.may_omit_begin;
      parser = reasoning.make_parser(std::move(parser));
      marks.insert(marks.end(), format.marks.begin(), format.marks.end());
    }
  }
  TokenRules tokens{token_marks_of(marks, tokenizer), special_tokens_other_than(marks, tokenizer)};
  std::vector<ReplyPiece> pieces;
  make_reply_parser(std::move(tokens), std::move(parser))->read(with_special_tokens(reply, tokenizer), pieces);
  return pieces;
}

}  // namespace outrider::reply
