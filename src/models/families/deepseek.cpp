#include <algorithm>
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

// V3.2's indexer rotates halves, and GLM's neighbors.
enum class Indexing : std::uint8_t { kNone, kDeepseek, kGlm };

// Empty if the config has no such list. The layer after the last, that of multi-token prediction, is of the first kind.
std::optional<bool> is_of_first_kind(const Settings& config, const char* key, int index, std::string_view first,
                                     std::string_view second) {
  if (!config.has(key)) return {};
  if (index == config.size("num_hidden_layers")) return true;
  const std::vector<std::string> kinds = config.texts(key);
  if (index >= std::ssize(kinds) || (kinds[index] != first && kinds[index] != second))
    fail("\"{}\" in {} must say {} or {} for each layer", key, config.origin(), first, second);
  return kinds[index] == first;
}

// Otherwise the layer shares the choices of the one before it.
bool has_glm_indexer(const Settings& config, int index) {
  constexpr const char* kPattern = "index_topk_pattern";
  if (const auto listed = is_of_first_kind(config, "indexer_types", index, "full", "shared")) return *listed;
  if (index == config.size("num_hidden_layers")) return true;
  if (config.is_text(kPattern)) {
    const std::string pattern = config.text(kPattern).value_or("");
    if (index >= std::ssize(pattern) || pattern.find_first_not_of("FS") != std::string::npos)
      fail("\"{}\" in {} must have F or S for each layer", kPattern, config.origin());
    return pattern[index] == 'F';
  }
  if (const auto listed = is_of_first_kind(config, kPattern, index, "full", "shared")) return *listed;
  const std::int64_t later = std::int64_t{index} + 1 - config.integer("index_skip_topk_offset").value_or(2);
  return later <= 0 || later % std::max(config.integer("index_topk_freq").value_or(1), 1) == 0;
}

class DeepseekLayers {
 public:
  DeepseekLayers(const Settings& config, WeightLoader& loader, int max_model_len, Indexing indexing)
      : config_(config),
        loader_(loader),
        indexing_(indexing),
        shape_(config.patched(Settings::parse(R"({"num_key_value_heads": 1, "head_dim": 1})", config.origin()))),
        heads_(shape_.heads.heads),
        latent_(head_part("kv_lora_rank")),
        plain_(head_part("qk_nope_head_dim")),
        rotary_(head_part("qk_rope_head_dim")),
        value_(head_part("v_head_dim")),
        rope_(std::make_shared<const Rope>(config, rotary_, max_model_len)) {}

  const LlamaLayerShape& shape() const { return shape_; }

  Layer operator()(const std::string& prefix, int index) const {
    Layer layer =
        indexing_ == Indexing::kNone ? layer_of(attention(prefix)) : layer_of(indexed_attention(prefix, index));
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
    LatentAttention block;
    load_projections(block, prefix);
    block.interleaved = config_.flag("rope_interleave").value_or(false);
    block.core = {.state = {.heads = {heads_, 1, latent_ + rotary_}, .latent_dim = latent_},
                  .scale = attention_scale(),
                  .rope = rope_};
    return block;
  }

  IndexedLatentAttention indexed_attention(const std::string& prefix, int index) const {
    if (latent_ > SparseAttentionOp::kMostValueDim || latent_ + rotary_ > SparseAttentionOp::kMostKeyDim) {
      fail("{} gives a kv_lora_rank of {} and a qk_rope_head_dim of {}; at most {}, and {} together, are supported",
           config_.origin(), latent_, rotary_, SparseAttentionOp::kMostValueDim, SparseAttentionOp::kMostKeyDim);
    }
    // Transformers has had both names for it.
    is_of_first_kind(config_, "layer_types", index, "indexed_attention", "deepseek_sparse_attention");
    IndexedLatentAttention block;
    load_projections(block, prefix);
    block.rotary = rope_;
    block.keys = {.dim = latent_ + rotary_,
                  .type = loader_.precision().cache_dtype,
                  .first_rotated = latent_,
                  .interleaved = true};
    block.scale = attention_scale();
    block.most_chosen = bounded_size(config_, "index_topk", IndexOp::kMostChosen);
    if (indexing_ == Indexing::kDeepseek || has_glm_indexer(config_, index)) {
      block.indexer = indexer(prefix + "self_attn.indexer.", block.most_chosen);
    } else if (index == 0) {
      fail(
          "the first layer of {} has no indexer to share; check its indexer_types, index_topk_pattern or "
          "index_skip_topk_offset",
          config_.origin());
    } else {
      loader_.ignore(prefix + "self_attn.indexer.");
    }
    return block;
  }

  Indexer indexer(const std::string& module, int most) const {
    const int heads = head_part("index_n_heads");
    const int dim = head_part("index_head_dim");
    const bool interleaved = indexing_ == Indexing::kGlm;
    if (dim < rotary_)
      fail("{} gives an index_head_dim below its qk_rope_head_dim; restore the file", config_.origin());
    if (config_.flag("indexer_rope_interleave").value_or(interleaved) != interleaved)
      fail("{} changes indexer_rope_interleave, which vLLM obeys and Transformers does not; remove it",
           config_.origin());
    const Linear projection = loader_.linear({{module + "wk", dim}, {module + "weights_proj", heads}}, shape_.hidden);
    // It is small, and its rounding would change which tokens are seen.
    projection.keep_unquantized();
    return {.projection = projection,
            .query = loader_.linear({{module + "wq_b", heads * dim}}, config_.size("q_lora_rank")),
            .keys = {.dim = dim,
                     .type = loader_.precision().cache_dtype,
                     .norm = loader_.layer_norm(module + "k_norm", dim, kLatentEpsilon),
                     .interleaved = interleaved},
            .most = most};
  }

  void load_projections(LatentBlock& block, const std::string& prefix) const {
    const std::string module = prefix + "self_attn.";
    const bool bias = config_.flag("attention_bias").value_or(false);
    const std::vector<Linear> ups = up_projections(module + "kv_b_proj");
    block.heads = heads_;
    block.latent_dim = latent_;
    block.latent_norm = loader_.rms_norm(module + "kv_a_layernorm", latent_, kLatentEpsilon);
    block.key_up = ups[0];
    block.value_up = ups[1];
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
    block.output_projection = loader_.linear({{module + "o_proj", shape_.hidden, bias}}, heads_ * value_);
    block.input_norm = shape_.norm(loader_, prefix + "input_layernorm");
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
  Indexing indexing_;
  LlamaLayerShape shape_;
  int heads_;
  int latent_;
  int plain_;  // The features of a query or a key that RoPE leaves alone.
  int rotary_;
  int value_;
  std::shared_ptr<const Rope> rope_;
};

template <Indexing Kind>
ModelParts build_deepseek(const Settings& config, WeightLoader& loader, int max_model_len) {
  const DeepseekLayers layers(config, loader, max_model_len, Kind);
  leave_out_mtp_layers(config, loader);
  return llama_model(config, loader, layers.shape(), layers);
}

template <Indexing Kind>
MtpModule build_deepseek_mtp(const Settings& config, WeightLoader& loader, int max_model_len) {
  const DeepseekLayers layers(config, loader, max_model_len, Kind);
  return mtp_module(loader, layers.shape(), layers("mtp.", config.size("num_hidden_layers")));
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
constexpr std::string_view kDeepseekV32Defaults = R"({
  "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61,
  "num_attention_heads": 128, "max_position_embeddings": 163840, "q_lora_rank": 1536, "kv_lora_rank": 512,
  "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128, "n_routed_experts": 256, "n_shared_experts": 1,
  "moe_intermediate_size": 2048, "num_experts_per_tok": 8, "first_k_dense_replace": 3, "n_group": 8, "topk_group": 4,
  "routed_scaling_factor": 2.5, "norm_topk_prob": true, "index_topk": 2048, "index_head_dim": 128,
  "index_n_heads": 64})";
constexpr std::string_view kGlmMoeDsaDefaults = R"({
  "vocab_size": 154880, "hidden_size": 6144, "intermediate_size": 12288, "num_hidden_layers": 78,
  "num_attention_heads": 64, "max_position_embeddings": 202752, "q_lora_rank": 2048, "kv_lora_rank": 512,
  "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256, "n_routed_experts": 256, "n_shared_experts": 1,
  "moe_intermediate_size": 2048, "num_experts_per_tok": 8, "first_k_dense_replace": 3, "n_group": 1, "topk_group": 1,
  "routed_scaling_factor": 2.5, "norm_topk_prob": true, "rms_norm_eps": 1e-5, "index_topk": 2048,
  "index_head_dim": 128, "index_n_heads": 32})";
constexpr std::string_view kAsDeepseekV3 = R"({"use_sliding_window": false, "mlp_bias": false})";
constexpr std::string_view kIndexedAliases =
    R"({"num_local_experts": "n_routed_experts", "num_experts": "n_routed_experts"})";

}  // namespace

extern const Family kDeepseekV2{.architecture = "DeepseekV2ForCausalLM",
                                .model_type = "deepseek_v2",
                                .build = build_deepseek<Indexing::kNone>,
                                .defaults = kDeepseekV2Defaults,
                                .fixed = R"({"use_sliding_window": false, "rope_interleave": true})",
                                .aliases = R"({"num_experts": "n_routed_experts"})"};
extern constexpr Family kDeepseekV3{.architecture = "DeepseekV3ForCausalLM",
                                    .model_type = "deepseek_v3",
                                    .build = build_deepseek<Indexing::kNone>,
                                    .defaults = kDeepseekV3Defaults,
                                    .fixed = kAsDeepseekV3,
                                    .aliases = R"({"num_local_experts": "n_routed_experts"})",
                                    .build_mtp = build_deepseek_mtp<Indexing::kNone>};
extern const Family kDeepseekV32{.architecture = "DeepseekV32ForCausalLM",
                                 .model_type = "deepseek_v32",
                                 .build = build_deepseek<Indexing::kDeepseek>,
                                 .defaults = kDeepseekV32Defaults,
                                 .fixed = kAsDeepseekV3,
                                 .aliases = kIndexedAliases,
                                 .reads_layer_types = true,
                                 .build_mtp = build_deepseek_mtp<Indexing::kDeepseek>,
                                 .derive = derive_dense_layers};
extern const Family kGlmMoeDsa{.architecture = "GlmMoeDsaForCausalLM",
                               .model_type = "glm_moe_dsa",
                               .build = build_deepseek<Indexing::kGlm>,
                               .defaults = kGlmMoeDsaDefaults,
                               .fixed = kAsDeepseekV3,
                               .aliases = kIndexedAliases,
                               .reads_layer_types = true,
                               .build_mtp = build_deepseek_mtp<Indexing::kGlm>,
                               .derive = derive_dense_layers};
constexpr Family::Towers kKimiTowers{"vision_tower.", "mm_projector."};
extern const Family kKimiK25 = kDeepseekV3.inside({"KimiK25ForConditionalGeneration", "kimi_k25", kKimiTowers});
// Transformers spells it otherwise than its authors.
extern const Family kKimiK25Resaved = kDeepseekV3.inside({"Kimi_K25ForConditionalGeneration", "kimi_k25", kKimiTowers});

}  // namespace outrider
