#include "models/families/gemma4.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "models/blocks/layer_input.h"
#include "models/blocks/mlp_beside_experts.h"
#include "models/complete_config.h"
#include "models/config.h"
#include "models/families.h"
#include "models/families/mixtures.h"
#include "models/windows.h"

namespace outrider {
namespace {

constexpr int kWidestLayerInputs = 1 << 20;

// What a layer has in place of the config's own settings. Files that Transformers saves list that for each layer, and
// the published ones give it for all full layers.
Settings own_settings(const Settings& config, int layer, bool is_sliding) {
  Json own = Json::object();
  if (!config.mentions("per_layer_config")) {
    if (!is_sliding) own["head_dim"] = config.size("global_head_dim");
    if (!is_sliding && config.is_set("attention_k_eq_v") && config.has("num_global_key_value_heads"))
      own["num_key_value_heads"] = config.size("num_global_key_value_heads");
    return {std::move(own), config.origin()};
  }
  const Settings list = config.child("per_layer_config").value_or(Settings());
  for (const std::string& name : list.keys()) {
    int index = -1;
    std::from_chars(name.data(), name.data() + name.size(), index);
    if (index == layer) own = list.child(name).value_or(Settings()).json();
  }
  for (const auto& [key, value] : own.items()) {
    if (key != "head_dim" && key != "num_key_value_heads")
      fail("\"per_layer_config\" in {} sets {}; only head_dim and num_key_value_heads are supported", config.origin(),
           key);
  }
  return {std::move(own), config.origin()};
}

class Gemma4Layers {
 public:
  Gemma4Layers(const Settings& config, WeightLoader& loader, int max_model_len)
      : config_(config),
        loader_(loader),
        max_model_len_(max_model_len),
        shape_(config),
        count_(config.size("num_hidden_layers")),
        first_shared_(count_ - std::max(config.integer("num_kv_shared_layers").value_or(0), 0)),
        input_width_(config.integer("hidden_size_per_layer_input").value_or(0)) {
    shape_.activation = read_activation(config, "hidden_activation", "gelu_pytorch_tanh");
    if (input_width_ < 0 || input_width_ > kWidestLayerInputs / count_) {
      fail("{} gives a hidden_size_per_layer_input of {} for {} layers, which no model has; restore the file",
           config.origin(), input_width_, count_);
    }
  }

  const LlamaLayerShape& shape() const { return shape_; }

  void make_draft(const ModelCache* lender) {
    is_draft_ = true;
    lender_ = lender;
    first_shared_ = lender != nullptr ? 0 : count_;
  }

  // In order, since a layer may share the cache of an earlier one.
  Layer make(const std::string& prefix, int index) {
    Layer layer = layer_of(attention(prefix, index));
    const auto end_with = [&](auto block, const char* norm) {
      block.output_norm = shape_.norm(loader_, prefix + norm);
      block.residual_scale = Scale(loader_.device(), loader_.take(prefix + "layer_scalar", {1}).to_floats().front());
      append(layer, std::move(block));
    };
    const auto add_mlp = [&](auto block) {
      if (input_width_ == 0) return end_with(std::move(block), "post_feedforward_layernorm");
      block.output_norm = shape_.norm(loader_, prefix + "post_feedforward_layernorm");
      append(layer, std::move(block));
      end_with(layer_input(prefix, index), "post_per_layer_input_norm");
    };
    const bool is_wide = index >= first_shared_ && config_.is_set("use_double_wide_mlp");
    FeedForward mlp{shape_.norm(loader_, prefix + "pre_feedforward_layernorm"),
                    gated_mlp(loader_, prefix + "mlp.", shape_.hidden, shape_.inner * (is_wide ? 2 : 1), false),
                    shape_.activation};
    if (config_.is_set("enable_moe_block")) {
      mlp.output_norm = shape_.norm(loader_, prefix + "post_feedforward_layernorm_1");
      add_mlp(MlpBesideExperts(std::move(mlp), experts(prefix)));
    } else {
      add_mlp(std::move(mlp));
    }
    return layer;
  }

  std::optional<LayerInputs> layer_inputs() const {
    if (input_width_ == 0) return {};
    const int tokens = config_.size("vocab_size_per_layer_input");
    if (tokens < config_.size("vocab_size"))
      fail("{} gives a vocab_size_per_layer_input below its vocab_size; restore the file", config_.origin());
    const int width = count_ * input_width_;
    // The projection is divided by the root of the hidden size, which only the norm's epsilon can tell.
    const float epsilon = shape_.epsilon * static_cast<float>(shape_.hidden);
    return LayerInputs(loader_.table({"model.embed_tokens_per_layer", tokens}, width),
                       loader_.linear({{"model.per_layer_model_projection", width}}, shape_.hidden),
                       loader_.rms_norm("model.per_layer_projection_norm", input_width_, epsilon), input_width_,
                       config_.integer("pad_token_id").value_or(0));
  }

 private:
  // What the sliding layers, or the full ones, have in common.
  struct Kind {
    HeadShape heads;
    std::shared_ptr<const Rope> rope;
    std::optional<int> last_cached;
  };

  Kind& kind_of(int index, bool is_sliding) {
    const HeadShape heads = LlamaLayerShape(config_.patched(own_settings(config_, index, is_sliding))).heads;
    Kind& kind = is_sliding ? sliding_ : full_;
    if (!kind.rope) {
      const RopeSettings rope = is_sliding ? read_sliding_rope_settings(config_) : read_rope_settings(config_);
      kind = {heads, std::make_shared<const Rope>(rope, heads.head_dim, max_model_len_)};
    }
    if (heads.head_dim != kind.heads.head_dim || heads.kv_heads != kind.heads.kv_heads)
      fail("\"per_layer_config\" in {} gives layers of one type different heads, which is not supported",
           config_.origin());
    return kind;
  }

  Attention attention(const std::string& prefix, int index) {
    // As in Transformers, the last layer is a full one whatever the config says.
    const bool is_sliding = is_sliding_layer(config_, index) && index + 1 < count_;
    Kind& kind = kind_of(index, is_sliding);
    const HeadShape& heads = kind.heads;
    const std::string module = prefix + "self_attn.";
    const bool bias = config_.is_set("attention_bias");
    Attention block;
    block.input_norm = shape_.norm(loader_, prefix + "input_layernorm");
    block.output_norm = shape_.norm(loader_, prefix + "post_attention_layernorm");
    block.core = {.state = {.heads = heads, .window = is_sliding ? attention_window(config_) : 0},
                  .rope = kind.rope,
                  .query_norm = loader_.rms_norm(module + "q_norm", heads.head_dim, shape_.epsilon),
                  .sight = {.is_causal = !is_draft_}};
    if (is_sliding && !is_draft_ && config_.text("use_bidirectional_attention") == "vision")
      block.core.sight = kSightOfImages;
    std::vector<Module> projections{{module + "q_proj", heads.query_width(), bias}};
    if (index < first_shared_) {
      kind.last_cached = index;
      block.keys_are_values = !is_sliding && config_.is_set("attention_k_eq_v");
      projections.push_back({module + "k_proj", heads.key_width(), bias});
      if (!block.keys_are_values) projections.push_back({module + "v_proj", heads.key_width(), bias});
      block.core.key_norm = loader_.rms_norm(module + "k_norm", heads.head_dim, shape_.epsilon);
      block.core.value_norm = NormOp{.epsilon = shape_.epsilon};
    } else if (lender_ != nullptr) {
      block.core.state = borrowed_state(heads, is_sliding);
    } else {
      if (!kind.last_cached)
        fail(
            "num_kv_shared_layers in {} leaves layer {} no earlier one of its layer_types to share with; restore the "
            "file",
            config_.origin(), index);
      block.core.state.source = kind.last_cached;
      // The published files have them all the same.
      for (const char* unused : {"k_proj", "v_proj", "k_norm"})
        loader_.leave_out(fmt::format("layers.{}.self_attn.{}.", index, unused));
    }
    block.query_key_value = loader_.linear(projections, shape_.hidden);
    block.output_projection = loader_.linear({{module + "o_proj", shape_.hidden, bias}}, heads.query_width());
    return block;
  }

  PagedState borrowed_state(const HeadShape& heads, bool is_sliding) const {
    for (int index = lender_->states() - 1; index >= 0; --index) {
      const PagedState& lent = lender_->state(index);
      if ((lent.window > 0) != is_sliding) continue;
      if (lent.heads.head_dim != heads.head_dim || heads.heads % lent.heads.kv_heads != 0) break;
      return {.heads = {heads.heads, lent.heads.kv_heads, heads.head_dim}, .window = lent.window, .source = index};
    }
    fail("{} reads {} layers with heads of {} features, which this model lacks; choose the model's own assistant",
         loader_.origin(), is_sliding ? "sliding" : "full", heads.head_dim);
  }

  Experts experts(const std::string& prefix) const {
    const int count = config_.size("num_experts");
    const int chosen = config_.size("top_k_experts");
    if (chosen > count)
      fail("{} gives a top_k_experts of {} for a num_experts of {}; restore the file", config_.origin(), chosen, count);
    Router router = load_router(config_.patched({Json{{"num_experts_per_tok", chosen}}, ""}), loader_,
                                prefix + "router.proj", count);
    std::vector<float> gains = loader_.take(prefix + "router.scale", {shape_.hidden}).to_floats();
    for (float& gain : gains) gain /= std::sqrt(static_cast<float>(shape_.hidden));
    router.norm = Norm{.weight = upload_vector(loader_.device(), gains), .epsilon = shape_.epsilon};
    router.expert_scales =
        upload_vector(loader_.device(), loader_.take(prefix + "router.per_expert_scale", {count}).to_floats());
    router.gating.expert_scales = router.expert_scales.get();
    Experts block{shape_.norm(loader_, prefix + "pre_feedforward_layernorm_2"), std::move(router), shape_.activation};
    block.output_norm = shape_.norm(loader_, prefix + "post_feedforward_layernorm_2");
    load_expert_mlps(block, loader_, prefix + "experts", {}, config_.size("moe_intermediate_size"));
    return block;
  }

  LayerInput layer_input(const std::string& prefix, int index) const {
    LayerInput block;
    block.layer = index;
    block.gate = loader_.linear({{prefix + "per_layer_input_gate", input_width_}}, shape_.hidden);
    block.activation = shape_.activation;
    block.projection = loader_.linear({{prefix + "per_layer_projection", shape_.hidden}}, input_width_);
    return block;
  }

  const Settings& config_;
  WeightLoader& loader_;
  int max_model_len_;
  LlamaLayerShape shape_;
  int count_;
  int first_shared_;
  int input_width_;
  Kind sliding_;
  Kind full_;
  bool is_draft_ = false;
  const ModelCache* lender_ = nullptr;
};

ModelParts build_gemma4(const Settings& config, WeightLoader& loader, int max_model_len) {
  // With "vision", only an image's tokens see ahead.
  if (config.text("use_bidirectional_attention") == "all") {
    fail(
        "{} sets use_bidirectional_attention to all, so it describes an embedding model; choose one that generates "
        "text",
        config.origin());
  }
  Gemma4Layers layers(config, loader, max_model_len);
  ModelParts parts = llama_model(config, loader, layers.shape(),
                                 [&](const std::string& prefix, int index) { return layers.make(prefix, index); });
  parts.embedding_scale = std::sqrt(static_cast<float>(layers.shape().hidden));
  parts.layer_inputs = layers.layer_inputs();
  parts.head = parts.head.with_cap(read_cap(config, "final_logit_softcapping"));
  return parts;
}

constexpr std::string_view kGemma4Defaults = R"({
  "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
  "max_position_embeddings": 131072, "sliding_window": 512, "tie_word_embeddings": true,
  "vocab_size_per_layer_input": 262144, "hidden_size_per_layer_input": 256,
  "rope_parameters": {"sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})";
constexpr std::string_view kGemma4UnifiedDefaults = R"({
  "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
  "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512,
  "max_position_embeddings": 262144, "sliding_window": 1024, "tie_word_embeddings": true,
  "rope_parameters": {"sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}})";
constexpr std::string_view kGemma4Fixed = R"({"use_sliding_window": true, "sliding_window_pattern": 6})";
constexpr std::string_view kGemma4UnifiedFixed = R"({
  "use_sliding_window": true, "sliding_window_pattern": 6, "hidden_size_per_layer_input": 0,
  "enable_moe_block": false})";
constexpr Family::Towers kGemma4Towers{"vision_tower.", "audio_tower.", "vision_embedder.", "embed_vision.",
                                       "embed_audio."};

}  // namespace

Backbone gemma4_draft_layers(const Settings& config, WeightLoader& loader, const std::string& prefix, int max_model_len,
                             const ModelCache* lender) {
  const Settings own = complete_config(config.patched(Settings::parse(
      R"({"architectures": ["Gemma4ForCausalLM"], "model_type": "gemma4_text", "hidden_size_per_layer_input": 0,
          "use_double_wide_mlp": false})",
      "")));
  Gemma4Layers maker(own, loader, max_model_len);
  maker.make_draft(lender);
  std::vector<Layer> layers;
  for (int index = 0; index < own.size("num_hidden_layers"); ++index)
    layers.push_back(maker.make(fmt::format("{}layers.{}.", prefix, index), index));
  Backbone backbone(loader.rank(), std::move(layers), loader.precision().cache_dtype);
  if (lender != nullptr) backbone.cache().borrow_from(*lender);
  return backbone;
}

extern constexpr Family kGemma4Text{.architecture = "Gemma4ForCausalLM",
                                    .model_type = "gemma4_text",
                                    .build = build_gemma4,
                                    .defaults = kGemma4Defaults,
                                    .fixed = kGemma4Fixed,
                                    .sliding = Family::Sliding::kAllButLast,
                                    .reads_layer_types = true,
                                    .reads_per_layer_config = true};
extern constexpr Family kGemma4UnifiedText{.architecture = "Gemma4UnifiedForCausalLM",
                                           .model_type = "gemma4_unified_text",
                                           .build = build_gemma4,
                                           .defaults = kGemma4UnifiedDefaults,
                                           .fixed = kGemma4UnifiedFixed,
                                           .sliding = Family::Sliding::kAllButLast,
                                           .reads_layer_types = true,
                                           .reads_per_layer_config = true};
extern const Family kGemma4 = kGemma4Text.inside(
    {.architecture = "Gemma4ForConditionalGeneration", .model_type = "gemma4", .towers = kGemma4Towers});
extern const Family kGemma4Unified = kGemma4UnifiedText.inside(
    {.architecture = "Gemma4UnifiedForConditionalGeneration", .model_type = "gemma4_unified", .towers = kGemma4Towers});

}  // namespace outrider
