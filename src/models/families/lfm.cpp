#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/rounding.h"
#include "models/blocks/short_convolution.h"
#include "models/families.h"
#include "models/families/mixtures.h"
#include "models/layer_types.h"

namespace outrider {
namespace {

constexpr MlpNames kLfmNames{"w1", "w3", "w2"};

int lfm_inner(const Settings& config) {
  const int stated = config.size("intermediate_size");
  if (!config.is_set("block_auto_adjust_ff_dim")) return stated;
  const int inner = 2 * stated / 3;
  if (!config.has("block_ffn_dim_multiplier")) return inner;
  const double scaled = std::min(config.positive("block_ffn_dim_multiplier") * inner, 1e8);
  return round_up(static_cast<int>(scaled), config.size("block_multiple_of"));
}

// LFM2, its mixtures, and LFM3, which adds windows, gates and a norm after each branch.
class LfmLayers {
 public:
  LfmLayers(const Settings& config, WeightLoader& loader, int max_model_len, bool is_third)
      : shape(config),
        config_(config),
        loader_(loader),
        is_third_(is_third),
        types_(is_third ? read_layer_types(config, {"conv", kFullAttention, kSlidingAttention})
                        : read_layer_types(config, {"conv", kFullAttention})),
        rope_(std::make_shared<const Rope>(config, shape.heads.head_dim, max_model_len)),
        sliding_rope_(
            std::make_shared<const Rope>(read_sliding_rope_settings(config), shape.heads.head_dim, max_model_len)) {
    shape.epsilon = static_cast<float>(config.number("norm_eps").value_or(1e-5));
    shape.inner = lfm_inner(config);
    if (shape.inner == 0) fail("intermediate_size in {} leaves the MLP no features; restore the file", config.origin());
  }

  Layer operator()(const std::string& prefix, int index) const {
    Layer layer;
    const auto add = [&](auto block, const char* output_norm) {
      if (config_.is_set("use_sandwich_norm")) block.output_norm = shape.norm(loader_, prefix + output_norm);
      append(layer, std::move(block));
    };
    const Norm norm = shape.norm(loader_, prefix + "operator_norm");
    if (types_[index] == "conv") {
      add(ShortConvolution(loader_, norm, prefix + "conv.", shape.hidden, config_.size("conv_L_cache"),
                           config_.is_set("conv_bias")),
          "post_operator_norm");
    } else {
      add(attention(prefix, norm, types_[index] == kSlidingAttention), "post_operator_norm");
    }
    if (config_.has("num_experts") && index >= config_.integer("num_dense_layers")) {
      append(layer, experts(prefix));
    } else {
      add(FeedForward(shape.norm(loader_, prefix + "ffn_norm"),
                      gated_mlp(loader_, prefix + "feed_forward.", shape.hidden, shape.inner, false, kLfmNames),
                      shape.activation),
          "post_ffn_norm");
    }
    return layer;
  }

  LlamaLayerShape shape;

 private:
  Attention attention(const std::string& prefix, const Norm& norm, bool slides) const {
    loader_.add_alias(prefix + "self_attn.g_proj", prefix + "self_attn.gate_proj");  // As published.
    if (!is_third_) {
      for (const auto& [own, stored] :
           {std::pair("o_proj", "out_proj"), {"q_norm", "q_layernorm"}, {"k_norm", "k_layernorm"}})
        loader_.add_alias(prefix + "self_attn." + own, prefix + "self_attn." + stored);
    }
    const bool bias = config_.is_set("attention_bias");
    Attention block = llama_attention(
        loader_, prefix, shape, slides ? sliding_rope_ : rope_,
        {.attention_norm = false,
         .query_key_value_bias = bias,
         .output_bias = bias,
         .head_norms = true,
         .window = slides ? config_.size("sliding_window") : 0,
         .gates = config_.is_set("use_attention_gate") ? LlamaVariant::Gates::kByHead : LlamaVariant::Gates::kNone});
    block.input_norm = norm;
    return block;
  }

  Experts experts(const std::string& prefix) const {
    loader_.add_alias(prefix + "post_attention_layernorm", prefix + "ffn_norm");
    Experts block = load_experts(config_, loader_, prefix, "feed_forward.", shape, kLfmNames,
                                 config_.size("num_experts"), config_.size("moe_intermediate_size"));
    Router& router = block.router;
    if (config_.is_set("use_expert_bias")) {
      const HostTensor bias = loader_.take(prefix + "feed_forward.expert_bias", {router.scores.outputs()});
      router.bias = upload_vector(loader_.device(), bias.to_floats());
    }
    router.renormalize = config_.is_set("norm_topk_prob");
    router.gating = {.function = Gating::Function::kSigmoid,
                     .bias = router.bias.get(),
                     .scale = static_cast<float>(config_.positive("routed_scaling_factor", 1))};
    return block;
  }

  const Settings& config_;
  WeightLoader& loader_;
  bool is_third_;
  std::vector<std::string> types_;
  std::shared_ptr<const Rope> rope_;
  std::shared_ptr<const Rope> sliding_rope_;
};

template <bool IsThird>
ModelParts build_lfm(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LfmLayers layers(config, loader, max_model_len, IsThird);
  return llama_model(config, loader, layers.shape, std::cref(layers), {.norm = "model.embedding_norm"});
}

Settings derive_lfm2(const Settings& config) {
  return default_layer_types(config, [&](int layer) {
    const bool attends =
        !config.has("full_attn_idxs") || std::ranges::count(config.integers("full_attn_idxs"), layer) > 0;
    return attends ? kFullAttention : "conv";
  });
}

// Both kinds of layers fall back on the same base of RoPE.
Settings derive_lfm3(const Settings& config) {
  const Settings types = default_layer_types(config, [](int layer) {
    return layer % 4 == 2 ? kFullAttention : layer % 4 == 0 && layer > 0 ? kSlidingAttention : "conv";
  });
  return types.patched({Json{{"rope_local_base_freq", config.positive("rope_theta", 1e6)}}, ""});
}

constexpr std::string_view kLfm2Defaults = R"({
  "vocab_size": 65536, "hidden_size": 2560, "intermediate_size": 12288, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 128000, "tie_word_embeddings": true,
  "rope_theta": 1e6, "conv_L_cache": 3, "block_multiple_of": 256, "block_ffn_dim_multiplier": 1,
  "block_auto_adjust_ff_dim": true})";
constexpr std::string_view kLfm2MoeDefaults = R"({
  "vocab_size": 65536, "hidden_size": 2048, "intermediate_size": 7168, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 128000, "tie_word_embeddings": true,
  "rope_theta": 1e6, "conv_L_cache": 3, "moe_intermediate_size": 1792, "num_dense_layers": 2, "num_experts": 32,
  "num_experts_per_tok": 4, "use_expert_bias": true, "norm_topk_prob": true})";
constexpr std::string_view kLfm3Defaults = R"({
  "vocab_size": 128000, "hidden_size": 2048, "intermediate_size": 7680, "num_hidden_layers": 24,
  "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 128, "max_position_embeddings": 128000,
  "tie_word_embeddings": true, "conv_L_cache": 7, "sliding_window": 256, "use_sandwich_norm": true,
  "use_attention_gate": true, "rope_theta": 1e6, "rope_parameters": {
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    "full_attention": {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5}}})";

}  // namespace

extern constexpr Family kLfm2{
    .architecture = "Lfm2ForCausalLM",
    .model_type = "lfm2",
    .build = build_lfm<false>,
    .defaults = kLfm2Defaults,
    .fixed = R"({
  "hidden_act": null, "attention_bias": false, "use_sandwich_norm": false, "use_attention_gate": false,
  "num_experts": null})",
    .aliases = R"({"tie_embedding": "tie_word_embeddings", "block_ff_dim": "intermediate_size"})",
    .reads_layer_types = true,
    .derive = derive_lfm2};
extern const Family kLfm2Moe{.architecture = "Lfm2MoeForCausalLM",
                             .model_type = "lfm2_moe",
                             .build = build_lfm<false>,
                             .defaults = kLfm2MoeDefaults,
                             .fixed = R"({
  "hidden_act": null, "attention_bias": false, "use_sandwich_norm": false, "use_attention_gate": false,
  "block_auto_adjust_ff_dim": false})",
                             .aliases = R"({"tie_embedding": "tie_word_embeddings"})",
                             .reads_layer_types = true};
extern const Family kLfm3{.architecture = "Lfm3ForCausalLM",
                          .model_type = "lfm3",
                          .build = build_lfm<true>,
                          .defaults = kLfm3Defaults,
                          .fixed = R"({"hidden_act": null, "block_auto_adjust_ff_dim": false, "num_experts": null})",
                          .aliases = R"({"rms_norm_eps": "norm_eps"})",
                          .reads_layer_types = true,
                          .derive = derive_lfm3};

}  // namespace outrider
