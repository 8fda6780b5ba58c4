#pragma once

#include <cmath>

#include "models/layers/linear.h"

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
    void add(const std::vector<Linear>& matrices) {
      for (const Linear& linear : matrices) add(linear);
    }
  };

  // Rows are taken to choose their experts independently.
  double body_bytes(double rows) const {
    return rows > 0 ? body.bytes + other_expert_bytes * (1 - std::pow(1 - chosen_share, std::fmax(rows - 1, 0))) : 0;
  }

  Weights body;  // With as many experts as one row has.
  Weights head;  // Only for the rows that need logits.
  double cache_bytes_per_token = 0;
  double state_bytes = 0;          // Of a sequence's recurrent layers, which a pass reads and writes.
  double operations_per_pair = 0;  // Of a row and a token that it attends to.
  double other_expert_bytes = 0;
  double chosen_share = 1;  // Of the experts, by one row.
};

}  // namespace outrider
