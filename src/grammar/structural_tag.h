#pragma once

#include <memory>

#include "grammar/automata/network.h"
#include "grammar/matching/token_index.h"
#include "outrider/json.h"

namespace outrider::grammar {

// `tag` is in either of vLLM's forms. Nothing tells where in the reply a tag's JSON lies, so a schema with a keyword
// that could only be checked afterwards is refused, unless the tag says with `"x-checked": true` that its author
// does that. A `json_schema` of our own `style` "x-bare-string" stands for a string's characters, without quotes or
// escapes.
Network network_of_tag(const Json& tag, const std::shared_ptr<const TokenIndex>& tokens);

}  // namespace outrider::grammar
