#include <cmath>
#include <utility>
#include <vector>

#include "base/error.h"
#include "models/families.h"
#include "models/families/llama.h"
#include "models/families/mixtures.h"
#include "models/weights/tensor_views.h"

namespace outrider {
namespace {

// Transformers and the authors give the two norms inside attention this, whatever the config says.
constexpr float kLatentEpsilon = 1e-6F;
constexpr int kLargestHeadPart = 4096;
constexpr int kWidestSharedExpert = 1 << 22;

class DeepseekLayers {
 public:
  DeepseekLayers(const Settings& config, WeightLoader& loader)
      : config_(config),
        loader_(loader),
        shape_(config.patched(Settings::parse(R"({"num_key_value_heads": 1, "head_dim": 1})", config.origin()))),
        heads_(shape_.heads.heads),
        latent_(head_part("kv_lora_rank")),
        plain_(head_part("qk_nope_head_dim")),
        rotary_(head_part("qk_rope_head_dim")),
        value_(head_part("v_head_dim")) {
    shape_.heads.head_dim = latent_ + rotary_;
  }

  const LlamaLayerShape& shape() const { return shape_; }
  Rope rope(int max_model_len) const { return {config_, rotary_, max_model_len}; }

  DecoderLayer operator()(const std::string& prefix, int index) const {
    DecoderLayer layer = attention(prefix + "self_attn.");
    layer.attention_norm = shape_.norm(loader_, prefix + "input_layernorm");
    layer.mlp_norm = shape_.norm(loader_, prefix + "post_attention_layernorm");
    layer.activation = shape_.activation;
    if (!config_.has("n_routed_experts") || index < config_.integer("first_k_dense_replace").value_or(0) ||
        index % config_.size("moe_layer_freq", 1) != 0) {
      layer.mlps = {mlp(prefix + "mlp.", shape_.inner)};
      return layer;
    }
    const int inner = config_.size("moe_intermediate_size");
    add_experts(layer, config_, loader_, prefix + "mlp.", {}, config_.size("n_routed_experts"), inner);
    load_gating(layer.router.value(), config_, loader_, prefix + "mlp.gate");
    const int shared = config_.integer("n_shared_experts").value_or(0);
    if (shared > kWidestSharedExpert / inner)
      fail("{} gives {} shared experts of {} features, which no model has; restore the file", config_.origin(), shared,
           inner);
    const std::string module = prefix + "mlp.shared_experts.";
    if (shared > 0) layer.shared_expert = mlp(module, shared * inner);
    // Transformers saves empty matrices where there is none.
    if (const HostTensor* up = loader_.find(module + "up_proj.weight"); up != nullptr && up->elements() == 0) {
      for (const char* part : {"gate", "up", "down"}) loader_.ignore(module + part + "_proj.weight");
    }
    return layer;
  }

 private:
  int head_part(const char* key) const {
    const int size = config_.size(key);
    if (size > kLargestHeadPart)
      fail("{} gives a {} of {}, which no model has; restore the file", config_.origin(), key, size);
    return size;
  }

  Mlp mlp(const std::string& prefix, int inner) const {
    return gated_mlp(loader_, prefix, shape_.hidden, inner, config_.flag("mlp_bias").value_or(false));
  }

  DecoderLayer attention(const std::string& prefix) const {
    const bool bias = config_.flag("attention_bias").value_or(false);
    const std::vector<Linear> ups = up_projections(prefix + "kv_b_proj");
    LatentAttention latent{.heads = heads_,
                           .latent_norm = loader_.rms_norm(prefix + "kv_a_layernorm", latent_, kLatentEpsilon),
                           .key_up = ups[0],
                           .value_up = ups[1],
                           .interleaved = config_.flag("rope_interleave").value_or(false)};
    std::vector<Module> projections{{prefix + "kv_a_proj_with_mqa", latent_ + rotary_, bias}};
    if (config_.has("q_lora_rank")) {
      const int rank = config_.size("q_lora_rank");
      projections.insert(projections.begin(), {prefix + "q_a_proj", rank, bias});
      latent.query_norm = loader_.rms_norm(prefix + "q_a_layernorm", rank, kLatentEpsilon);
      latent.query = loader_.linear({{prefix + "q_b_proj", latent.key_up.inputs()}}, rank);
    } else {
      latent.query = loader_.linear({{prefix + "q_proj", latent.key_up.inputs()}}, shape_.hidden);
    }
    loader_.ignore(prefix + "rotary_emb.");
    return {.query_key_value = loader_.linear(projections, shape_.hidden),
            .latent = std::move(latent),
            .attention_scale = attention_scale(),
            .attention_output = loader_.linear({{prefix + "o_proj", shape_.hidden, bias}}, heads_ * value_)};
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
};

}  // namespace

ModelParts build_deepseek(const Settings& config, WeightLoader& loader, int max_model_len) {
  const DeepseekLayers layers(config, loader);
  // The layers after the last are those of multi-token prediction, which only its proposer loads.
  for (int index = config.size("num_hidden_layers"); loader.has(fmt::format("model.layers.{}.enorm.weight", index));
       ++index)
    loader.leave_out(fmt::format("layers.{}.", index));
  return llama_model(config, loader, layers.shape(), {layers.rope(max_model_len)}, layers);
}

LayerStack build_deepseek_mtp(const Settings& config, WeightLoader& loader, const std::string& prefix,
                              int max_model_len) {
  const DeepseekLayers layers(config, loader);
  return {loader.device(),
          {layers(prefix, config.size("num_hidden_layers"))},
          layers.shape().heads,
          {layers.rope(max_model_len)},
          loader.precision().cache_dtype};
}

}  // namespace outrider
