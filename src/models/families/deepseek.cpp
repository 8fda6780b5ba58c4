#include <cmath>
#include <utility>
#include <vector>

#include "base/error.h"
#include "models/blocks/latent_attention.h"
#include "models/families.h"
#include "models/families/llama.h"
#include "models/families/mixtures.h"
#include "models/weights/tensor_views.h"

namespace outrider {
namespace {

// Transformers and the authors give the two norms inside attention this, whatever the config says.
constexpr float kLatentEpsilon = 1e-6F;
constexpr int kLargestHeadPart = 4096;

class DeepseekLayers {
 public:
  DeepseekLayers(const Settings& config, WeightLoader& loader, int max_model_len)
      : config_(config),
        loader_(loader),
        shape_(config.patched(Settings::parse(R"({"num_key_value_heads": 1, "head_dim": 1})", config.origin()))),
        heads_(shape_.heads.heads),
        latent_(head_part("kv_lora_rank")),
        plain_(head_part("qk_nope_head_dim")),
        rotary_(head_part("qk_rope_head_dim")),
        value_(head_part("v_head_dim")),
        rope_(std::make_shared<const Rope>(config, rotary_, max_model_len)) {}

  const LlamaLayerShape& shape() const { return shape_; }

  Layer operator()(const std::string& prefix, int index) const {
    Layer layer = layer_of(attention(prefix));
    append_deepseek_mlp(layer, config_, loader_, prefix, shape_, index);
    return layer;
  }

 private:
  int head_part(const char* key) const {
    const int size = config_.size(key);
    if (size > kLargestHeadPart)
      fail("{} gives a {} of {}, which no model has; restore the file", config_.origin(), key, size);
    return size;
  }

  LatentAttention attention(const std::string& prefix) const {
    const std::string module = prefix + "self_attn.";
    const bool bias = config_.flag("attention_bias").value_or(false);
    const std::vector<Linear> ups = up_projections(module + "kv_b_proj");
    LatentAttention block;
    block.latent_norm = loader_.rms_norm(module + "kv_a_layernorm", latent_, kLatentEpsilon);
    block.key_up = ups[0];
    block.value_up = ups[1];
    block.interleaved = config_.flag("rope_interleave").value_or(false);
    std::vector<Module> projections{{module + "kv_a_proj_with_mqa", latent_ + rotary_, bias}};
    if (config_.has("q_lora_rank")) {
      const int rank = config_.size("q_lora_rank");
      projections.insert(projections.begin(), {module + "q_a_proj", rank, bias});
      block.query_norm = loader_.rms_norm(module + "q_a_layernorm", rank, kLatentEpsilon);
      block.query = loader_.linear({{module + "q_b_proj", block.key_up.inputs()}}, rank);
    } else {
      block.query = loader_.linear({{module + "q_proj", block.key_up.inputs()}}, shape_.hidden);
    }
    loader_.ignore(module + "rotary_emb.");
    block.compression = loader_.linear(projections, shape_.hidden);
    block.core = {.state = {.heads = {heads_, 1, latent_ + rotary_}, .latent_dim = latent_},
                  .scale = attention_scale(),
                  .rope = rope_};
    block.output_projection = loader_.linear({{module + "o_proj", shape_.hidden, bias}}, heads_ * value_);
    block.input_norm = shape_.norm(loader_, prefix + "input_layernorm");
    return block;
  }

  // The module has, for each head, the rows of its key and then those of its value.
  std::vector<Linear> up_projections(const std::string& module) const {
    std::vector<int> keys;
    std::vector<int> values;
    for (int row = 0; row < heads_ * (plain_ + value_); ++row)
      (row % (plain_ + value_) < plain_ ? keys : values).push_back(row);
    // A bias on the keys would add the same to all of a query's scores.
    const auto key_up = [keys, blocks = PerHead{heads_, rotary_}](const WeightSpec::Part& both) {
      return WeightSpec{.parts = {{transposed_blocks(select_rows(both.matrix, keys), blocks.heads)}},
                        .per_head = blocks};
    };
    const auto value_up = [values, blocks = PerHead{heads_}](const WeightSpec::Part& both) {
      return WeightSpec{.parts = {select_outputs({both.matrix, both.bias}, values)}, .per_head = blocks};
    };
    return loader_.derived({module, heads_ * (plain_ + value_)}, latent_, {key_up, value_up});
  }

  // A stretched context sharpens the whole score, beyond what RoPE does to its rotary part.
  float attention_scale() const {
    const RopeSettings rope = read_rope_settings(config_);
    const double stretch = rope.type == "default" ? 0 : std::log(std::fmax(rope.parameters.positive("factor", 1), 1));
    const double sharpening = 0.1 * rope.parameters.number("mscale_all_dim").value_or(0) * stretch + 1;
    return static_cast<float>(sharpening * sharpening / std::sqrt(plain_ + rotary_));
  }

  const Settings& config_;
  WeightLoader& loader_;
  LlamaLayerShape shape_;
  int heads_;
  int latent_;
  int plain_;  // The features of a query or a key that RoPE leaves alone.
  int rotary_;
  int value_;
  std::shared_ptr<const Rope> rope_;
};

ModelParts build_deepseek(const Settings& config, WeightLoader& loader, int max_model_len) {
  const DeepseekLayers layers(config, loader, max_model_len);
  leave_out_mtp_layers(config, loader);
  return llama_model(config, loader, layers.shape(), layers);
}

Layer build_deepseek_mtp(const Settings& config, WeightLoader& loader, const std::string& prefix, int max_model_len) {
  return DeepseekLayers(config, loader, max_model_len)(prefix, config.size("num_hidden_layers"));
}

constexpr std::string_view kDeepseekV2Defaults = R"({
  "vocab_size": 102400, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "max_position_embeddings": 2048, "q_lora_rank": 1536, "kv_lora_rank": 512,
  "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "n_routed_experts": 64, "n_shared_experts": 2,
  "moe_intermediate_size": 1407, "scoring_func": "softmax", "topk_method": "greedy"})";
constexpr std::string_view kDeepseekV3Defaults = R"({
  "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61,
  "num_attention_heads": 128, "max_position_embeddings": 4096, "q_lora_rank": 1536, "kv_lora_rank": 512,
  "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "n_routed_experts": 256, "n_shared_experts": 1,
  "moe_intermediate_size": 2048, "num_experts_per_tok": 8, "first_k_dense_replace": 3, "n_group": 8, "topk_group": 4,
  "routed_scaling_factor": 2.5, "norm_topk_prob": true, "rope_interleave": true})";

}  // namespace

extern const Family kDeepseekV2{.architecture = "DeepseekV2ForCausalLM",
                                .model_type = "deepseek_v2",
                                .build = build_deepseek,
                                .defaults = kDeepseekV2Defaults,
                                .fixed = R"({"use_sliding_window": false, "rope_interleave": true})",
                                .aliases = R"({"num_experts": "n_routed_experts"})"};
extern constexpr Family kDeepseekV3{.architecture = "DeepseekV3ForCausalLM",
                                    .model_type = "deepseek_v3",
                                    .build = build_deepseek,
                                    .defaults = kDeepseekV3Defaults,
                                    .fixed = R"({"use_sliding_window": false, "mlp_bias": false})",
                                    .aliases = R"({"num_local_experts": "n_routed_experts"})",
                                    .build_mtp = build_deepseek_mtp};
constexpr Family::Towers kKimiTowers{"vision_tower.", "mm_projector."};
extern const Family kKimiK25 = kDeepseekV3.inside({"KimiK25ForConditionalGeneration", "kimi_k25", kKimiTowers});
// Transformers spells it otherwise than its authors.
extern const Family kKimiK25Resaved = kDeepseekV3.inside({"Kimi_K25ForConditionalGeneration", "kimi_k25", kKimiTowers});

}  // namespace outrider
