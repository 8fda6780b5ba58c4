#pragma once

#include "models/layers.h"

namespace outrider {

// What one pass of a model reads and computes, from which its time can be estimated.
struct PassSize {
  struct Weights {
    double bytes = 0;
    double operations_per_row = 0;

    void add(const Linear& linear) {
      bytes += static_cast<double>(linear.bytes());
      operations_per_row += 2 * static_cast<double>(linear.parameters());
    }
  };

  Weights body;
  Weights head;  // Only for the rows that need logits.
  double cache_bytes_per_token = 0;
  double operations_per_pair = 0;  // Of a row and a token that it attends to.
};

}  // namespace outrider
