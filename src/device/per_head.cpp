#include "device/per_head.h"

namespace outrider {
namespace {

WeightSpec spec_of_head(const WeightSpec& spec, int head) {
  const int outputs = HeadBlock(spec).outputs;
  WeightSpec own = spec;
  own.parts = {spec.parts.front().rows(head * outputs, outputs)};
  own.per_head.reset();
  return own;
}

}  // namespace

std::int64_t bytes_of_heads(const Device& device, const WeightSpec& spec) {
  return spec.per_head.value().heads * device.weight_bytes(spec_of_head(spec, 0));
}

std::unique_ptr<Weight> load_heads(Device& device, const WeightSpec& spec) {
  auto whole = std::make_unique<PerHeadWeight>(spec);
  for (int head = 0; head < spec.per_head.value().heads; ++head) {
    whole->bytes += whole->heads.emplace_back(device.load_weight(spec_of_head(spec, head)))->bytes;
    whole->inputs += whole->block.input_stride();
    whole->outputs += whole->block.output_stride();
  }
  return whole;
}

}  // namespace outrider
