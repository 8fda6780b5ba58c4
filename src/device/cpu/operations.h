#pragma once

#include <span>

#include "device/cpu/context.h"
#include "device/device.h"

// The device's operations: each divides its work among the threads and calls the kernels.
namespace outrider::cpu {

inline void normalize_row(const Context& context, const float* input, int width, const NormOp& norm, float* output) {
  context.kernels.normalize(input, width, norm.weight, norm.bias, norm.epsilon, norm.centered, output);
}

void embed(Context& context, const EmbedOp& op);
void linear(Context& context, const LinearOp& op);
// The same for a PerHeadWeight.
void multiply_heads(Context& context, const LinearOp& op);
// Products of one shape, in the jobs of one.
void linear_group(Context& context, std::span<const LinearOp> ops);
void mix_experts(Context& context, const ExpertsOp& op);
void write_cache(Context& context, const StepPlan& plan, const CacheWriteOp& op);
void attend(Context& context, const StepPlan& plan, const AttentionOp& op);
void select_tokens(Context& context, Rows logits, std::span<const RowSampling> rows, std::span<Selection> selections);

double measure_bandwidth(Context& context);
double measure_arithmetic(Context& context, DType dtype, const std::optional<BlockFormat>& blocks);

}  // namespace outrider::cpu
