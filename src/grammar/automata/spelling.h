#pragma once

#include "grammar/automata/network.h"

namespace outrider::grammar {

// Replaces each edge that reads a character with ones that read its bytes: UTF-8, and in a JSON string escapes too.
void spell_characters(Network& network);

}  // namespace outrider::grammar
