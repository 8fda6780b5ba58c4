#include "models/layers/convolution.h"

#include "base/error.h"
#include "models/weights/tensor_views.h"
#include "models/weights/weight_loader.h"

namespace outrider {

Convolution::Convolution(WeightLoader& loader, const Module& module, int taps, const std::vector<int>& own,
                         Activation function)
    : activation(function) {
  constexpr int kMostTaps = 64;
  if (taps > kMostTaps)
    fail("the config of {} gives {} {} taps, and at most {} are supported; restore it", loader.origin(), module.name,
         taps, kMostTaps);
  HostTensor stored = loader.take(module.name + ".weight", {module.outputs, 1, taps});
  stored.shape = {module.outputs, taps};
  weights = upload_vector(loader.device(), select_rows(stored, own).transposed().to_floats());
  if (!module.bias) return;
  bias = upload_vector(loader.device(),
                       select_rows(loader.take(module.name + ".bias", {module.outputs}), own).to_floats());
}

void Convolution::apply(const ForwardContext& context, Rows input, Rows output) const {
  context.rank.run(ConvolutionOp{input, weights.get(), bias.get(), activation, output, context.recurrent_layer,
                                 context.recurrent_batch});
}

}  // namespace outrider
