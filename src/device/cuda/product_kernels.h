#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "device/cuda/cublaslt.h"
#include "device/cuda/kernels/matmul.h"
#include "device/cuda/queue.h"

namespace outrider::cuda {

// Rows are multiplied a band at a time, which bounds the workspaces and still fills any GPU several times over.
inline constexpr int kRowsPerBand = 2048;

// How cuBLASLt multiplies some rows by a matrix.
struct LibraryPlan {
  int rows = 0;    // With padding, so that only shapes that were checked ever run.
  int panels = 0;  // At a time.
  CublasLt::Algorithm algorithm{};

  bool can_read(Rows input) const {
    return input.count == rows && input.stride == input.width &&
           reinterpret_cast<std::uintptr_t>(input.data) % CublasLt::kAlignment == 0;
  }
};

// Chooses the kernel for each product. For one matrix, all give the same bits, which `check_products` makes sure of.
class ProductKernels {
 public:
  // The room that products by the library may take, in values.
  struct Room {
    std::int64_t sums = 0;
    std::int64_t expanded = 0;
  };

  ProductKernels(const GpuTraits& gpu, Workspace& partials);

  // For one of our kernels. In a grouped product, about so many `matrices` have about so many rows each.
  MatmulPlan plan(const WeightLayout& layout, int rows, int matrices = 0) const;
  bool uses_mma(const WeightLayout& layout) const { return uses_mma_ && layout.operand != Element::kFloat32; }
  // Then neither the portable kernel nor the library could give its bits, so the `mma` kernel takes any number of rows.
  bool uses_float8(const WeightLayout& layout) const { return uses_mma_ && multiplies_as_float8(layout, gpu_); }
  void give_up_mma() { uses_mma_ = false; }

  // What the library would be asked for, without an algorithm. Empty where our kernels are as good.
  std::optional<LibraryPlan> outline(const WeightLayout& layout, int rows, const Room& room) const;
  // Loads it on first use. Throws Error.
  const CublasLt& library();
  static CublasLt::Shape shape_of(const WeightLayout& layout, const LibraryPlan& plan);
  void pin(const WeightLayout& layout, const LibraryPlan& plan) { pinned_[{layout, plan.rows}] = plan; }
  // Null unless one has been pinned.
  const LibraryPlan* library_plan(const WeightLayout& layout, int rows) const;

  // By one of our kernels, with `args.plan`.
  void multiply(Queue& queue, MatmulArgs args);
  // The plan must be able to read the inputs, with its padding.
  void multiply(Queue& queue, const MatmulArgs& args, const LibraryPlan& plan);
  void reserve(Queue& queue, const WeightLayout& layout, const LibraryPlan& plan);

 private:
  GpuTraits gpu_;
  bool uses_mma_;
  int tile_choice_;
  std::unique_ptr<CublasLt> library_;
  std::map<std::pair<WeightLayout, int>, LibraryPlan> pinned_;
  Workspace& partials_;
  Memory arrivals_;
  Workspace sums_;
  Workspace expanded_;
};

}  // namespace outrider::cuda
