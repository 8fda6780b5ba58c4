#pragma once

#include "options/refusals.h"
#include "outrider/option_table.h"

namespace outrider {

// Goes through this process's VLLM_ variables, once the options have taken their own. It applies the other honoured
// ones, refuses what is lacking, and adds the rest to the ignored options.
void apply_vllm_variables(Configuration& config, Refusals& refusals);

}  // namespace outrider
