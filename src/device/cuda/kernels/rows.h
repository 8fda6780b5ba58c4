#pragma once

#include "device/buffer.h"
#include "device/cuda/kernels/matmul.h"
#include "outrider/token.h"

// Kernels that treat each row by itself. Rows may have any stride and alignment.
namespace outrider::cuda {

struct NormView {
  enum class Kind : int { kNone, kRms, kCentered };

  const float* weight = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
  Kind kind = Kind::kNone;
};

struct NormalizeArgs {
  Rows input;
  Rows output;
  NormView norm;
  std::int64_t activation;
};

// Normalizes, reorders, pads and narrows the inputs of a product.
struct PrepareArgs {
  Rows input;
  NormView norm;
  const int* input_order;  // Or null.
  const float* bias;
  std::byte* operands;
  RowFinish* finishes;
  Element operand;
  int depth;
  // If given, each row has the order and the bias of its expert instead.
  const ExpertView* experts;
  const int* row_experts;
};

struct EmbedArgs {
  const std::byte* weights;
  WeightLayout layout;
  const int* input_order;  // Or null.
  const TokenId* tokens;
  Rows output;
  float scale;
  int accumulate;
};

// The two must not overlap.
struct MoveArgs {
  Rows source;
  Rows target;
  const int* rows;  // Of the source, for each of the target's. Null is ascending.
  std::int64_t accumulate;
};

Launch normalize_rows(const NormalizeArgs& args);
Launch prepare_inputs(const PrepareArgs& args);
Launch embed_rows(const EmbedArgs& args);
Launch move_rows(const MoveArgs& args);

}  // namespace outrider::cuda
