#pragma once

#include "device/cuda/kernels/rows.h"

// The kernels on the streams or the heads of a row, as their operations say.
namespace outrider::cuda {

struct WeighStreamsArgs {
  Rows weights;
  const float* scales;
  const float* biases;
  int streams;
  int iterations;
  double epsilon;
};

struct ReadStreamsArgs {
  Rows streams;
  Rows weights;
  Rows output;
  int activation;
  float scale;
};

struct PositionHeadsArgs {
  Rows input;
  Rows rotation;
  Rows output;
  NormView norm;
  int head_dim;
  int weight_step;  // From one head's weights of the norm to the next one's.
  int first_rotated;
  std::int16_t interleaved;
  std::int16_t direction;  // Of the rotation: 1 or -1.
};

Launch weigh_streams(const WeighStreamsArgs& args);
Launch read_streams(const ReadStreamsArgs& args);
Launch write_streams(const WriteStreamsOp& args);
Launch gate_streams(const GateStreamsOp& args);
Launch position_heads(const PositionHeadsArgs& args);

}  // namespace outrider::cuda
