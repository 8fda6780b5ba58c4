#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/coded_matrix.h"
#include "base/host_tensor.h"

namespace outrider {

struct HeadShape {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;

  int query_width() const { return heads * head_dim; }
  int key_width() const { return kv_heads * head_dim; }
};

// How several ranks divide a matrix. Devices ignore it.
struct Split {
  enum class Kind : std::uint8_t {
    kAssembled,   // By outputs, which every rank then gets.
    kVocabulary,  // By outputs, which only the rank that selects tokens gets.
    kOutputs,     // By outputs, which stay where they are, for a matrix that is split by the same inputs.
    kInputs,      // The ranks' products are summed.
    kReplicated,  // Each rank has all of it.
    kExpert,      // One rank has all of it, as ranks divide `bands` experts, of which this is number `band`.
  };

  Kind kind = Kind::kAssembled;
  // If given, the outputs are queries, keys and values, or the inputs are the results of attention.
  std::optional<HeadShape> heads;
  int head_dim = 0;  // Or, if not zero, they are query heads of this size and nothing else.
  int gates = 0;     // With `heads`: each query head has so many, and they lie between the queries and the keys.
  // Or, if there are any, the outputs are sections of these widths, and ranks divide `bands` equal bands of each.
  std::vector<int> sections;
  int bands = 0;
  int band = 0;
};

// Makes a matrix block-diagonal: its rows are cut evenly among heads, and each head multiplies inputs of its own.
struct PerHead {
  int heads = 0;
  int carried = 0;  // Features after each head's inputs, which follow its outputs unchanged.
};

// The checkpoint's matrices, each [outputs, inputs], that one linear operation multiplies by.
struct WeightSpec {
  struct Part {
    HostTensor matrix;
    std::optional<HostTensor> bias;
    // If the checkpoint is quantized, the device keeps these as they are, and `matrix` is a view of their values.
    std::optional<CodedMatrix> codes;

    Part rows(int first, int count) const {
      return {matrix.rows(first, count), bias ? std::optional(bias->rows(first, count)) : std::nullopt,
              codes ? std::optional(codes->rows(first, count)) : std::nullopt};
    }
    bool is_stored_like(const Part& other) const {
      return codes && other.codes ? codes->is_arranged_like(*other.codes) : !codes && !other.codes;
    }
  };

  std::vector<Part> parts;            // Their outputs lie side by side.
  bool gated = false;                 // Instead, two parts of one shape give activation(first) * second.
  DType dtype = DType::kFloat32;      // Of the matrix unless it is quantized, and of its updates.
  std::optional<BlockFormat> blocks;  // Quantizes the parts that have no codes, to a kHalf or a kFloat8 grid.
  std::vector<int> input_order;       // With `blocks`: the inputs as they are cut into groups. Empty is ascending.
  Split split;
  // For one part. Such a weight takes no norm, update, activation or cap, does not accumulate, and is no table. Its
  // output must not be its input. Ranks divide it by heads, as Split::Kind::kOutputs.
  std::optional<PerHead> per_head;

  // Then the output must not be the input, the weight is no table, and a gated pair is read as if it had no codes.
  bool is_mixed() const {
    return !std::ranges::all_of(parts, [&](const Part& part) { return part.is_stored_like(parts.front()); });
  }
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
