#pragma once

#include "device/cuda/kernels/matmul.h"
#include "device/operations.h"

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

struct MultiplyArgs {
  Rows input;
  Rows factors;
  Rows output;
  int activation;
  int accumulate;
};

struct ClampArgs {
  Rows input;
  Rows output;
  float least;
  float most;
};

// Normalizes, reorders, pads and narrows the inputs of a product.
struct PrepareArgs {
  Rows input;
  NormView norm;
  const int* input_order;  // Or null.
  const float* bias;
  std::byte* operands;
  std::byte* float8_operands;  // Or null. Those of a product in FP8, whose updates still read the others.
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
  const FutureInt* tokens;
  const int* futures;
  Rows output;
  TokenId first_token;
  float scale;
  std::int64_t clears;
};

struct RotationArgs {
  const FutureInt* positions;
  const int* futures;
  const float* frequencies;
  const int* axes;  // Or null.
  Rows output;
  float amplitude;
  int run;
  std::int64_t row_positions;
};

struct ScaleQueriesArgs {
  const FutureInt* positions;
  const int* futures;
  Rows queries;
  float beta;
  int period;
};

// The two must not overlap.
struct MoveArgs {
  Rows source;
  Rows target;
  // The source's row for each move is in one of these, and a negative one is skipped. With neither, they are ascending.
  const int* rows;
  const FutureInt* future_rows;
  const int* futures;
  const int* target_rows;  // Null is ascending.
  int count;
  int accumulate;
};

struct WriteIntsArgs {
  const DeviceSpan<WriteIntsOp::Write>* writes;
};

Launch normalize_rows(const NormalizeArgs& args);
Launch multiply_rows(const MultiplyArgs& args);
Launch clamp_rows(const ClampArgs& args);
Launch prepare_inputs(const PrepareArgs& args);
Launch embed_rows(const EmbedArgs& args);
Launch rotation_rows(const RotationArgs& args);
Launch scale_queries(const ScaleQueriesArgs& args);
Launch move_rows(const MoveArgs& args);
// Adds all the source's rows, in order, to the target's first. It reads no other argument.
Launch sum_rows(const MoveArgs& args);
Launch write_ints(const WriteIntsArgs& args);

}  // namespace outrider::cuda
