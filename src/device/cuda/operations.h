#pragma once

#include <span>
#include <vector>

#include "device/cuda/context.h"
#include "device/cuda/kernels/low_rank.h"

// The host's side of the operations of Device. Each needs the queue's turn.
namespace outrider::cuda {

// Low-rank terms take as much room as the outputs, before any gating, so updated rows are taken a band at a time.
inline constexpr int kRowsPerUpdatedBand = 1024;

struct LowRankTasks {
  const LowRankTask* tasks = nullptr;
  int count = 0;
  int most_ranks = 0;
};

void embed(Context& context, const EmbedOp& op);
void linear(Context& context, const LinearOp& op);
// The same for a PerHeadWeight.
void multiply_heads(Context& context, const LinearOp& op);
// Computes the terms of prepared rows, for the product that follows. The tasks are on the GPU.
void add_low_rank_terms(Context& context, const LowRankTasks& tasks, const PrepareArgs& prepared,
                        const WeightLayout& layout);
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
