#pragma once

#include <memory>
#include <vector>

#include "device/device.h"

// A device keeps a block-diagonal weight as an ordinary one for each head, and multiplies them all at once.
namespace outrider {

// The features of one head, without those that are carried.
struct HeadBlock {
  explicit HeadBlock(const WeightSpec& spec)
      : inputs(static_cast<int>(spec.parts.front().matrix.shape[1])),
        outputs(static_cast<int>(spec.parts.front().matrix.shape[0]) / spec.per_head.value().heads),
        carried(spec.per_head.value().carried) {}

  // From one head to the next.
  int input_stride() const { return inputs + carried; }
  int output_stride() const { return outputs + carried; }

  int inputs;
  int outputs;
  int carried;
};

struct PerHeadWeight final : Weight {
  explicit PerHeadWeight(const WeightSpec& spec) : block(spec) {}

  HeadBlock block;
  std::vector<std::unique_ptr<Weight>> heads;
};

// Null for any other weight.
inline const PerHeadWeight* as_per_head(const Weight* weight) { return dynamic_cast<const PerHeadWeight*>(weight); }

std::int64_t bytes_of_heads(const Device& device, const WeightSpec& spec);
std::unique_ptr<Weight> load_heads(Device& device, const WeightSpec& spec);

}  // namespace outrider
