#pragma once

#include <functional>
#include <vector>

#include "device/conformance/trial.h"

namespace outrider::conformance {

// Some operations on paged tensors, which give a row of results for each row of a batch.
struct PagedCase {
  struct Pass {
    Device& device;
    const PagedBatch& batch;
    std::span<const PagedTensor> tensors;
    Rows inputs;  // A token is the number of its row among the case's inputs.
  };

  std::vector<PagedTensor> tensors;  // Only their shapes.
  Matrix inputs{0, 0};
  std::function<Matrix(const Pass& pass)> run;
  // For the last of these tokens, which begin at `first_position`.
  std::function<Matrix(int first_position, int end)> reference;
  double tolerance = 0;
};

// Against the reference, also from a later first position. Then bit for bit: in chunks and in other blocks, beside
// another sequence, as a branch of a tree behind a future, and after that branch has been kept.
void check_paged_case(Trial& trial, const PagedCase& paged);

}  // namespace outrider::conformance
