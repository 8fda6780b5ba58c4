#pragma once

#include <string>

#include "grammar/automata/network.h"

namespace xgrammar {
class TokenizerInfo;
}

namespace outrider::grammar {

// These throw for a malformed grammar. Without `tokens`, a Lark grammar cannot name any.
Network network_of_ebnf(const std::string& source);
Network network_of_lark(const std::string& source, const xgrammar::TokenizerInfo* tokens);

}  // namespace outrider::grammar
