#pragma once

#include <cstddef>

#include "engine/pass.h"

namespace outrider {

// Gives the batch's entry `index` what the pass computed for it: scores, tokens and states. It may end the reply.
void commit(StepContext& context, Pass& pass, const ScheduledSequence& entry, std::size_t index);

}  // namespace outrider
