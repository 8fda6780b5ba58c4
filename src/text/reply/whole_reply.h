#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "text/reply/call_rules.h"
#include "text/reply/choose_parsers.h"
#include "text/reply/reply_parser.h"

namespace outrider::reply {

// A reply that was generated with no parser in mind.
struct WholeReply {
  std::string_view prompt;          // Or only the message that it continues, so that marks in others cannot mislead.
  std::span<const TokenId> tokens;  // Without the one that ended it.
  std::string_view stop;            // The string that ended it, if one did.
  bool continues_message = false;
  bool has_grammar = false;  // Which has bound it from its first token.
};

// Reads the tokens rather than their text, from which marks that are special tokens are missing.
std::vector<ReplyPiece> parse_whole_reply(const WholeReply& reply, const ParserNames& parsers, CallRules rules,
                                          const Tokenizer& tokenizer);

}  // namespace outrider::reply
