#include "models/layers.h"

namespace outrider {

void Linear::expect_inputs_from(const Norm& norm) const {
  if (!shared_->stored.blocks || shared_->weight) return;
  shared_->stored.importance = shared_->device->download({norm.weight.get(), 1, inputs(), inputs()});
  for (float& gain : shared_->stored.importance) gain *= gain;
}

void Linear::apply(const Call& call) const {
  shared_->device->linear({.input = call.input,
                           .norm = call.norm != nullptr ? std::optional(call.norm->op()) : std::nullopt,
                           .weight = shared_->weight.get(),
                           .activation = call.activation,
                           .accumulate = call.accumulate,
                           .output = call.output});
}

void Linear::look_up(const Lookup& lookup) const {
  shared_->device->embed({shared_->weight.get(), lookup.tokens, lookup.scale, lookup.accumulate, lookup.output});
}

}  // namespace outrider
