#pragma once

#include "device/cuda/product_kernels.h"

namespace outrider::cuda {

// So many that a grouped product fills any GPU with its largest tiles.
inline constexpr int kManyMatrices = 1024;

// A made-up product, with the sums of a reference plan. They do not depend on the number of rows, so the first of them
// serve for fewer. Each test multiplies in another way, and tells whether the bits are equal.
class ProductProbe {
 public:
  ProductProbe(Queue& queue, ProductKernels& kernels, WeightLayout layout, int rows);

  bool agrees(const MatmulPlan& plan, int rows);
  bool agrees_for_raw_inputs(const MatmulPlan& plan, int rows);
  bool agrees_for_experts(const MatmulPlan& plan, int rows);
  // Throws Error if the library refuses.
  bool agrees_by_library(const LibraryPlan& plan);

 private:
  Memory noise(std::size_t bytes, Element type, int seed);
  MatmulArgs with(const MatmulPlan& plan, int rows) const;
  template <typename... Library>
  bool gives_expected(const MatmulArgs& args, const Library&... library);

  Queue& queue_;
  ProductKernels& kernels_;
  Memory weights_;
  Memory values_;
  Rows rows_;  // The values, as the operation before would leave them.
  Memory operands_;
  Memory finishes_;
  Memory expected_;
  Memory sums_;
  MatmulArgs args_{};
};

}  // namespace outrider::cuda
