#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "grammar/matching/token_index.h"
#include "grammar/xgrammar/messages.h"
#include "grammar/xgrammar/parsed_grammar.h"

namespace outrider::grammar {

// The process could not be started, or was killed. That is no fault of the grammar's, so this is no Error.
class ParserFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Has XGrammar parse `source` in a child process, at the cost of this thread's Budget. XGrammar cannot be interrupted,
// and some grammars take it exponential time or overflow its stack. Throws Error for a malformed source. Without
// `tokens`, that cannot name any.
ParsedGrammar parse_with_xgrammar(Syntax syntax, std::string source,
                                  const std::shared_ptr<const TokenIndex>& tokens = nullptr);

}  // namespace outrider::grammar
