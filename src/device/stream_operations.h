#pragma once

#include "device/activation.h"
#include "device/buffer.h"

// The operations on a residual of several streams, which lie side by side in a row.
namespace outrider {

inline constexpr int kMostStreams = 8;

// Turns a projection of the streams into the weights of a manifold-constrained hyper-connection, in place. A row has a
// weight for reading each stream. Then it may have a gate for writing each, and the matrix that mixes them. Each of the
// three parts is multiplied by its scale, and gets its biases. Then the first becomes sigmoid + epsilon, and the matrix
// doubly stochastic, by a softmax of its rows and the Sinkhorn-Knopp iteration.
struct WeighStreamsOp {
  Rows weights;
  const float* scales = nullptr;  // On the device, like the biases.
  const float* biases = nullptr;
  int streams = 0;
  int iterations = 0;
  float epsilon = 0;
};

// output = scale * the sum over streams of activation(weight) * stream.
struct ReadStreamsOp {
  Rows streams;
  Rows weights;  // For each stream or for each feature. Empty is ones.
  Activation activation = Activation::kNone;
  float scale = 1;
  Rows output;
};

// Stream j becomes the sum over i of mixing[i][j] * stream i, plus 2 * sigmoid(gate j) * branch.
struct WriteStreamsOp {
  Rows streams;
  Rows branch;
  Rows gates;
  Rows mixing;  // Empty is the identity.
};

// For each stream, output = sigmoid(the signed square root of query . key / sqrt(width)) * value. The output may be the
// keys.
struct GateStreamsOp {
  static constexpr float kLeastMatch = 1e-6F;  // In magnitude, unless it is zero.

  Rows queries;
  Rows keys;
  Rows value;
  Rows output;
};

}  // namespace outrider
