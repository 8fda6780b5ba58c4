#pragma once

#include "parallel/processes.h"

namespace outrider {

// Works as any rank but the first, until that one's executor is destroyed. It has a worker, and no scheduler or
// tokenizer. A process that cannot go on exits, and a thread closes its links, so that the ranks which wait for it
// learn of that.
void work_as_secondary_rank(parallel::Member member, const parallel::Layout& layout, bool is_process);

}  // namespace outrider
