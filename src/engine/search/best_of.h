#pragma once

#include "outrider/engine.h"

namespace outrider {

// Holds back `count` samples, and then gives `sink` the `kept` whose log-probabilities have the largest sums. They must
// have those, which it takes off again unless they were asked for.
OutputSink keeping_best(OutputSink sink, int count, int kept, bool keeps_logprobs);

}  // namespace outrider
