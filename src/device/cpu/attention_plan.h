#pragma once

#include <vector>

#include "device/operations.h"

namespace outrider::cpu {

// Query rows that share one pass over some segments of a head's keys and values. They are part of a chain, one branch
// row, or any rows whose sequences hold those segments in the same blocks.
struct Band {
  std::vector<int> rows;
  int first_segment = 0;
  int end_segment = 0;
  bool resumes = false;  // An earlier band has summed the segments before these.
  bool is_last = true;   // No later one goes on.
};

// The bands of each stage are independent, and go on from those of earlier stages. So a prefix is read once for all the
// sequences or branches that share it, and a row's segments are still merged one by one, in order. A band has
// up to `own_rows` of one sequence, or `shared_rows` of several.
std::vector<std::vector<Band>> plan_attention(const AttentionOp& op, int own_rows, int shared_rows);

}  // namespace outrider::cpu
