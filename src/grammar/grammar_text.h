#pragma once

#include <memory>
#include <string>

#include "grammar/automata/network.h"
#include "grammar/matching/token_index.h"

namespace outrider::grammar {

// These throw for a malformed grammar. Without `tokens`, a Lark grammar cannot name any.
Network network_of_ebnf(const std::string& source);
Network network_of_lark(const std::string& source, const std::shared_ptr<const TokenIndex>& tokens);

}  // namespace outrider::grammar
