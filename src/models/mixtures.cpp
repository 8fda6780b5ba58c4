#include "models/mixtures.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "models/families.h"
#include "models/llama.h"

namespace outrider {
namespace {

struct ExpertNames {
  const char* gate;
  const char* up;
  const char* down;
};

// From a `block` that has a router named gate, and gated MLPs under experts.0 and so on.
void add_experts(DecoderLayer& layer, const Settings& config, WeightLoader& loader, const std::string& block,
                 const ExpertNames& names, int inner) {
  const Router& router = layer.router.emplace(load_router(config, loader, block + "gate"));
  const int hidden = router.scores.inputs();
  for (int id = 0; id < router.scores.outputs(); ++id) {
    const std::string prefix = fmt::format("{}experts.{}.", block, id);
    layer.mlps.push_back({loader.expert({{prefix + names.gate, inner}, {prefix + names.up, inner}}, hidden,
                                        WeightLoader::Layout::kGated),
                          loader.expert({{prefix + names.down, hidden}}, inner)});
  }
}

bool is_dense_qwen_layer(const Settings& config, int index) {
  const std::vector<int> dense = config.integers("mlp_only_layers");
  return std::ranges::find(dense, index) != dense.end() || (index + 1) % config.size("decoder_sparse_step", 1) != 0;
}

}  // namespace

Router load_router(const Settings& config, WeightLoader& loader, const std::string& module, bool bias) {
  const int experts = config.size(config.has("num_experts") ? "num_experts" : "num_local_experts");
  const int chosen = config.size("num_experts_per_tok");
  if (chosen > experts || experts > ExpertsOp::kMostExperts) {
    fail("{} gives each token {} of {} experts; a layer may have at most {}, and a token no more than its layer",
         config.origin(), chosen, experts, ExpertsOp::kMostExperts);
  }
  const Linear scores = loader.linear({{module, experts, bias}}, config.size("hidden_size"));
  // It is small, and its rounding would change which experts run.
  scores.keep_unquantized();
  return {scores, chosen};
}

ModelParts build_mixtral(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LlamaLayerShape shape(config);
  const Rope rope(config, shape.heads.head_dim, max_model_len);
  return llama_model(config, loader, shape, {rope}, [&](const std::string& prefix, int /*index*/) {
    DecoderLayer layer = llama_attention(loader, prefix, shape, {.window = attention_window(config)});
    add_experts(layer, config, loader, prefix + "block_sparse_moe.", {"w1", "w3", "w2"}, shape.inner);
    return layer;
  });
}

ModelParts build_qwen3_moe(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LlamaLayerShape shape(config);
  const Rope rope(config, shape.heads.head_dim, max_model_len);
  const bool bias = config.flag("attention_bias").value_or(false);
  const LlamaVariant variant{
      .query_key_value_bias = bias, .output_bias = bias, .head_norms = true, .window = attention_window(config)};
  return llama_model(config, loader, shape, {rope}, [&](const std::string& prefix, int index) {
    if (is_dense_qwen_layer(config, index)) return llama_layer(loader, prefix, shape, variant);
    DecoderLayer layer = llama_attention(loader, prefix, shape, variant);
    add_experts(layer, config, loader, prefix + "mlp.", {"gate_proj", "up_proj", "down_proj"},
                config.size("moe_intermediate_size"));
    layer.router.value().renormalize = config.flag("norm_topk_prob").value_or(false);
    return layer;
  });
}

}  // namespace outrider
