#pragma once

#include <memory>
#include <vector>

#include "device/cuda/kernels/rows.h"
#include "device/cuda/kernels/selection.h"
#include "device/cuda/product_kernels.h"
#include "device/cuda/queue.h"
#include "device/device.h"

namespace outrider::cuda {

// The results of a SelectOp, on their way to the host.
struct PendingSelections {
  std::vector<SelectionRow> rows;
  Memory results;  // One for each row, and then the alternatives. On the GPU until the pass ends.
  std::size_t bytes = 0;
  bool is_read = false;  // Large results are on the host from the start.
};

// What every operation works with. No two operations overlap, so they share the workspaces.
struct Context {
  Context(std::shared_ptr<Heap> heap, const GpuTraits& traits, bool use_graphs, std::weak_ptr<Queue> parent)
      : queue(std::move(heap), traits, use_graphs, std::move(parent)), products(traits, partials) {}

  Queue queue;
  Workspace operands;
  Workspace finishes;
  Workspace partials;
  Workspace shrunk;
  Workspace floats;
  Workspace routes;
  Workspace expert_tasks;
  Workspace expert_rows;
  Workspace filtered;
  Workspace moved_blocks;
  ProductKernels products;
  Memory attention_counts;
  std::vector<PendingSelections> selections;  // Of the current pass.
};

// What tensor cores multiply in place of `dtype`.
inline Element operand_for(DType dtype, const GpuTraits& gpu) {
  if (dtype == DType::kFloat32) return Element::kFloat32;
  return dtype != DType::kFloat16 && gpu.has_bfloat16 ? Element::kBFloat16 : Element::kFloat16;
}

inline DType dtype_of(Element operand) {
  if (operand == Element::kFloat32) return DType::kFloat32;
  return operand == Element::kBFloat16 ? DType::kBFloat16 : DType::kFloat16;
}

inline NormView view_of(const std::optional<NormOp>& norm) {
  if (!norm) return {};
  return {norm->weight, norm->bias, norm->epsilon, norm->centered ? NormView::Kind::kCentered : NormView::Kind::kRms};
}

}  // namespace outrider::cuda
