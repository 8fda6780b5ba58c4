#pragma once

#include <string>

#include "base/settings.h"
#include "models/layer_stack.h"
#include "models/weight_loader.h"

// Llama's decoder layer, which its relatives and the EAGLE heads vary.
namespace outrider {

struct LlamaLayerShape {
  explicit LlamaLayerShape(const Settings& config, int default_head_dim = 0);

  int hidden;
  int inner;
  HeadShape heads;
  float epsilon;
  Activation activation;
};

struct LlamaVariant {
  bool attention_norm = true;
  int attention_inputs = 0;  // Zero is the hidden size.
  bool query_key_value_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;
  int window = 0;
};

DecoderLayer llama_layer(WeightLoader& loader, const std::string& prefix, const LlamaLayerShape& shape,
                         const LlamaVariant& variant);

// How many positions the model's sliding layers see. Zero if its config has no window.
int attention_window(const Settings& config);

}  // namespace outrider
