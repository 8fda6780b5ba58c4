#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/host_tensor.h"
#include "device/block_format.h"

namespace outrider {

struct HeadShape {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;

  int query_width() const { return heads * head_dim; }
  int key_width() const { return kv_heads * head_dim; }
};

// How several ranks divide a matrix. A device that is one rank ignores it.
struct Split {
  enum class Kind : std::uint8_t {
    kAssembled,   // By outputs, which every rank then gets.
    kVocabulary,  // By outputs, which only the rank that selects tokens gets.
    kOutputs,     // By outputs, which stay where they are, for a matrix that is split by the same inputs.
    kInputs,      // The ranks' products are summed.
  };

  Kind kind = Kind::kAssembled;
  // If given, the outputs are queries, keys and values, or the inputs are the results of attention.
  std::optional<HeadShape> heads;
};

// The checkpoint's matrices, each [outputs, inputs], that one linear operation multiplies by.
struct WeightSpec {
  struct Part {
    HostTensor matrix;
    std::optional<HostTensor> bias;
  };

  std::vector<Part> parts;            // Their outputs lie side by side.
  bool gated = false;                 // Instead, two parts of one shape give activation(first) * second.
  DType dtype = DType::kFloat32;      // Of the matrix unless it is quantized, and of its updates.
  std::optional<BlockFormat> blocks;  // Quantizes it.
  std::vector<int> input_order;       // With `blocks`: the inputs as they are cut into groups. Empty is ascending.
  Split split;
};

// An adapter's change to a weight: each part gives output_scale * (matrix + up x down) x input + bias.
struct UpdateSpec {
  struct Part {
    int rank = 0;
    std::vector<float> down;          // [rank, inputs]
    std::vector<float> up;            // [outputs, rank]
    std::vector<float> output_scale;  // Empty is ones.
    std::vector<float> bias;          // Empty is the weight's own.
  };

  std::vector<Part> parts;  // One for each of the weight's.
};

}  // namespace outrider
