#pragma once

#include <span>
#include <string>

#include "options/refusals.h"
#include "outrider/option_table.h"

namespace outrider {

// Like their namesakes, for a caller with checks of its own. What they refuse keeps its default.
Configuration parse_flags(std::span<const std::string> arguments, Refusals& refusals);
Configuration parse_keywords(const Json& keywords, Refusals& refusals);

}  // namespace outrider
