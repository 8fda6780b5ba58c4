#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/settings.h"
#include "models/blocks/attention.h"
#include "models/blocks/feed_forward.h"
#include "models/model.h"
#include "models/mtp_module.h"
#include "models/weights/weight_loader.h"

// Llama's decoder layer, which its relatives and the EAGLE heads vary.
namespace outrider {

struct LlamaLayerShape {
  explicit LlamaLayerShape(const Settings& config, int default_head_dim = 0);

  int hidden;
  int inner;
  HeadShape heads;
  float epsilon;
  Activation activation;
  float norm_offset = 0;

  Norm norm(WeightLoader& loader, const std::string& module) const {
    return loader.rms_norm(module, hidden, epsilon, norm_offset);
  }
  Norm mlp_norm(WeightLoader& loader, const std::string& prefix) const {
    return norm(loader, prefix + "post_attention_layernorm");
  }
};

struct LlamaVariant {
  // Of attention's result: q_proj gives each head's query and then a gate for each feature, or g_proj one for each
  // head.
  enum class Gates : std::uint8_t { kNone, kInQueries, kByHead };

  bool attention_norm = true;
  int attention_inputs = 0;  // Zero is the hidden size.
  bool fused_query_key_value = false;
  bool query_key_value_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;
  bool whole_norms = false;  // The same modules, but over all heads together.
  int window = 0;
  bool is_causal = true;
  Gates gates = Gates::kNone;
  const char* module = "self_attn.";
};

struct OuterNames {
  const char* embedding = "model.embed_tokens";
  const char* norm = "model.norm";
};

Attention llama_attention(WeightLoader& loader, const std::string& prefix, const LlamaLayerShape& shape,
                          std::shared_ptr<const Rope> rope, const LlamaVariant& variant);
Mlp gated_mlp(WeightLoader& loader, const std::string& prefix, int hidden, int inner, bool bias,
              const MlpNames& names = {});
// With the gates and their values in one module.
Mlp fused_mlp(WeightLoader& loader, const std::string& prefix, int hidden, int inner,
              const char* gate_up = "gate_up_proj", const char* down = "down_proj");
FeedForward llama_mlp(WeightLoader& loader, const std::string& prefix, const LlamaLayerShape& shape, bool bias);
Layer llama_layer(WeightLoader& loader, const std::string& prefix, const LlamaLayerShape& shape,
                  std::shared_ptr<const Rope> rope, const LlamaVariant& variant);

// A model under Llama's names, whose layers `make_layer` gives.
ModelParts llama_model(const Settings& config, WeightLoader& loader, const LlamaLayerShape& shape,
                       const std::function<Layer(const std::string& prefix, int index)>& make_layer,
                       const OuterNames& names = {});
MtpModule mtp_module(WeightLoader& loader, const LlamaLayerShape& shape, Layer layer, const MtpNames& names = {});

}  // namespace outrider
