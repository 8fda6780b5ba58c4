#pragma once

#include <span>
#include <vector>

#include "device/cuda/context.h"

// The host's side of the operations of Device. Each needs the queue's turn.
namespace outrider::cuda {

void embed(Context& context, const EmbedOp& op);
void linear(Context& context, const LinearOp& op);
// The same for a PerHeadWeight.
void multiply_heads(Context& context, const LinearOp& op);
void mix_experts(Context& context, const ExpertsOp& op);

void upload(Context& context, std::span<const float> values, Rows target);
std::vector<float> download(Context& context, Rows source);
void normalize(Context& context, Rows input, const NormOp& norm, Activation activation, Rows output);
void copy_rows(Context& context, Rows source, Rows target, bool accumulate);
void gather_rows(Context& context, Rows source, std::span<const int> rows, Rows target);

void select_tokens(Context& context, Rows logits, std::span<const RowSampling> rows, std::span<Selection> selections);

double measure_bandwidth(Context& context);
double measure_arithmetic(Context& context, Element operand);

}  // namespace outrider::cuda
