#pragma once

#include <span>
#include <vector>

#include "device/cuda/context.h"

// The host's side of the operations of Device. Each needs the queue's turn.
namespace outrider::cuda {

void run(Context& context, const AcceptOp& op);
void run(Context& context, const AttentionOp& op);
void run(Context& context, const CacheWriteOp& op);
void run(Context& context, const ConvolutionOp& op);
void run(Context& context, const CopyOp& op);
void run(Context& context, const EmbedOp& op);
void run(Context& context, const ExpertsOp& op);
void run(Context& context, const GatedNormOp& op);
void run(Context& context, const GatherOp& op);
void run(Context& context, const KeepDraftsOp& op);
void run(Context& context, const KeepPathsOp& op);
void run(Context& context, const KeepTopOp& op);
void run(Context& context, const LinearOp& op);
void run(Context& context, const MultiplyOp& op);
void run(Context& context, const ClampOp& op);
void run(Context& context, const NormalizeOp& op);
void run(Context& context, const RotationOp& op);
void run(Context& context, const ScaleQueriesOp& op);
void run(Context& context, const ScanOp& op);
void run(Context& context, const SelectOp& op);
void run(Context& context, const WriteIntsOp& op);

void run(Context& context, const DilatedConvolutionOp& op);
void run(Context& context, const HashNgramsOp& op);
void run(Context& context, const IndexOp& op);
void run(Context& context, const PagedWriteOp& op);
void run(Context& context, const PoolOp& op);
void run(Context& context, const SparseAttentionOp& op);

void run(Context& context, const GateStreamsOp& op);
void run(Context& context, const PositionHeadsOp& op);
void run(Context& context, const ReadStreamsOp& op);
void run(Context& context, const WeighStreamsOp& op);
void run(Context& context, const WriteStreamsOp& op);

// The part of the operation that concerns its tensors.
void keep_tensor_paths(Context& context, const KeepPathsOp& op);
// For a PerHeadWeight.
void multiply_heads(Context& context, const LinearOp& op);
void upload(Context& context, std::span<const float> values, Rows target);
std::vector<float> download(Context& context, Rows source);
// Once they have reached the host. It needs no turn.
void add_selections(const PendingSelections& pending, std::vector<Selection>& selections);

// The check of the products takes what it needs of this.
ProductKernels::Room library_room(const WorkspaceSize& size, const GpuTraits& gpu);
std::int64_t workspace_bytes(const WorkspaceSize& size, const GpuTraits& gpu);
void reserve_workspace(Context& context, const WorkspaceSize& size);

double measure_bandwidth(Context& context);
double measure_arithmetic(Context& context, Element operand);

}  // namespace outrider::cuda
