#pragma once

#include <map>
#include <string>

#include "outrider/option_table.h"

namespace outrider {

// The options that change answers and are not at their defaults, by name. Those that only say where files are do not
// count, as the files' contents decide. Nor does --max-model-len, which changes only some answers.
std::map<std::string, std::string> decisive_options(Configuration config);

}  // namespace outrider
