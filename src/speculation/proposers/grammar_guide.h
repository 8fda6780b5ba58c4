#pragma once

#include <memory>

#include "speculation/proposer.h"

namespace outrider {

// Corrects a lookup by each stream's grammar: it drops guesses that are illegal, and guesses what is the only way on.
std::unique_ptr<Proposer> guide_by_grammar(std::unique_ptr<Proposer> lookup);

}  // namespace outrider
