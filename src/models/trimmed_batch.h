#pragma once

#include <vector>

#include "device/forward_batch.h"

namespace outrider {

// A batch without the rows that only had to reach the cache. Each sequence begins at its first output row, or at the
// end of its chain if that is earlier, and one without any is left out.
struct TrimmedBatch {
  PagedBatch batch;
  std::vector<FutureInt> rows;  // For each of its rows, the one that it was.
};

// Not for a padded batch.
TrimmedBatch trim_to_outputs(const PagedBatch& whole);

}  // namespace outrider
