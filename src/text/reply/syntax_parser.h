#pragma once

#include <vector>

#include "text/reply/call_syntax.h"

namespace outrider::reply {

// Makes parsers that read calls in any of the syntaxes.
CallParserMaker parser_maker_for(const Words& marks, const std::vector<CallSyntax>& syntaxes);

}  // namespace outrider::reply
