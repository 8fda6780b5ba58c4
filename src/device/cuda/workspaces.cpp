#include <algorithm>
#include <array>

#include "device/cuda/attention_schedule.h"
#include "device/cuda/operations.h"
#include "device/cuda/product.h"

namespace outrider::cuda {
namespace {

// Covers adapters of rank 64 on a fused matrix of three parts.
constexpr std::int64_t kUsualRanks = 256;
// For each of the experts' rows: its choice, its places, and a share of the tiles and tasks.
constexpr std::int64_t kRoutingBytes = 32;
constexpr std::int64_t kTaskBytes = 2 * sizeof(LowRankTask);

struct Reservation {
  Workspace Context::* workspace;
  std::int64_t bytes;
};

auto reservations_for(const WorkspaceSize& size, const GpuTraits& gpu) {
  constexpr std::int64_t kFloat = sizeof(float);
  const std::int64_t operand = size_of(operand_for(size.dtype, gpu));
  const std::int64_t rows = size.rows + kTile;
  const std::int64_t inputs = std::max(size.elements, size.expert_floats);
  const std::int64_t expert_rows = size.expert_floats > 0 ? rows + ExpertsOp::kMostExperts : 0;
  // Low-rank terms come before any gating. Selection keeps a copy of the logits, and counts.
  const std::int64_t floats = std::max(size.has_adapters ? 2 * inputs : size.elements, 2 * size.logits);
  return std::array<Reservation, 8>{{
      {&Context::operands, inputs * (operand + (gpu.uses_float8 ? 1 : 0))},
      {&Context::finishes, rows * std::int64_t{sizeof(RowFinish)}},
      {&Context::partials, most_partial_floats(gpu.multiprocessors) * kFloat},
      {&Context::shrunk, size.has_adapters ? rows * kUsualRanks * operand : 0},
      {&Context::floats, floats * kFloat},
      {&Context::routes, std::max(rows, expert_rows) * kRoutingBytes},
      {&Context::expert_tasks, size.has_adapters ? expert_rows * kTaskBytes : 0},
      {&Context::expert_rows, size.expert_floats * kFloat},
  }};
}

}  // namespace

// A gated product has twice as many sums as outputs.
ProductKernels::Room library_room(const WorkspaceSize& size, const GpuTraits& gpu) {
  if (!gpu.uses_mma) return {};
  return {std::max(2 * size.elements, size.logits), size.elements};
}

std::int64_t workspace_bytes(const WorkspaceSize& size, const GpuTraits& gpu) {
  const ProductKernels::Room room = library_room(size, gpu);
  std::int64_t total = 4 * room.sums + 2 * room.expanded;
  for (const Reservation& reservation : reservations_for(size, gpu)) total += reservation.bytes;
  return total;
}

void reserve_workspace(Context& context, const WorkspaceSize& size) {
  for (const auto& [workspace, bytes] : reservations_for(size, context.queue.traits()))
    (context.*workspace).reserve(context.queue, bytes);
}

}  // namespace outrider::cuda
