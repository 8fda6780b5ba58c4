#pragma once

namespace outrider::grammar {

// The parser process: it answers each ParseRequest on its standard input, which is a socket, until that is closed. Only
// this calls XGrammar.
void serve_parse_requests();

}  // namespace outrider::grammar
