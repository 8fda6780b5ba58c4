#pragma once

#include <span>

#include "device/cpu/context.h"
#include "device/device.h"

// The device's operations: each divides its work among the threads and calls the kernels.
namespace outrider::cpu {

inline void normalize_row(const Context& context, const float* input, int width, const NormOp& norm, float* output) {
  context.kernels.normalize(input, width, norm.weight, norm.bias, norm.epsilon, norm.centered, output);
}

// Scales values for an 8-bit type, and returns the factor that undoes it. What is not finite shows in that alone.
float scale_for_bytes(const Context& context, float* values, int count, float wanted);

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

// For a PerHeadWeight.
void multiply_heads(Context& context, const LinearOp& op);
// The convolution's part of a KeepDraftsOp.
void keep_inputs(const KeepDraftsOp& op, const RecurrentLayer& layer, const KeepDraftsOp::Path& path);
// Products of one shape, in the jobs of one.
void linear_group(Context& context, std::span<const LinearOp> ops);

double measure_bandwidth(Context& context);
double measure_arithmetic(Context& context, DType dtype, const std::optional<BlockFormat>& blocks);

}  // namespace outrider::cpu
