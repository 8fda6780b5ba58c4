#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "base/error.h"
#include "models/blocks/indexed_attention.h"
#include "models/families.h"
#include "models/families/mixtures.h"
#include "models/families/qwen3_5.h"
#include "models/families/qwen4_ngrams.h"
#include "models/layer_types.h"

// Qwen4 and Qwen3.8-Flash-Next: Qwen3.5's blocks, with an indexer, and a gated residual in place of its norms.
namespace outrider {
namespace {

class Qwen4Layers {
 public:
  Qwen4Layers(const Settings& config, WeightLoader& loader, int max_model_len)
      : config_(config),
        loader_(loader),
        shape_(qwen_hybrid_shape(config)),
        types_(read_layer_types(config, {kLinearAttention, kFullAttention})),
        streams_(bounded_size(config, "hc_count", kMostStreams)),
        rope_(std::make_shared<const Rope>(config, bounded_size(config, "head_dim", SparseAttentionOp::kMostValueDim),
                                           max_model_len)),
        frequencies_(upload_vector(loader.device(), rope_->frequencies())) {}

  int hidden() const { return shape_.hidden; }

  Layer operator()(int index) const {
    const std::string prefix = fmt::format("model.layers.{}.", index);
    Layer layer;
    if (auto ngrams = load_ngram_embedding(config_, loader_, prefix, index, shape_, streams_))
      append(layer, std::move(*ngrams));
    const auto connect = [&](auto block, const char* name) {
      block.connection = connection(prefix + name, true);
      append(layer, std::move(block));
    };
    if (types_[index] == kFullAttention) {
      connect(attention(prefix), "attn_hyper_connection.");
    } else {
      connect(delta_net(prefix), "attn_hyper_connection.");
    }
    if (config_.has("num_experts")) {
      connect(load_qwen_experts(config_, loader_, prefix, shape_, std::nullopt), "mlp_hyper_connection.");
      append(layer, load_qwen_shared_expert(config_, loader_, prefix, shape_, std::nullopt));
    } else {
      connect(FeedForward(std::nullopt, gated_mlp(loader_, prefix + "mlp.", shape_.hidden, shape_.inner, false),
                          shape_.activation),
              "mlp_hyper_connection.");
    }
    return layer;
  }

  std::shared_ptr<const HyperConnection> connection(const std::string& module, bool writes) const {
    const int width = streams_ * shape_.hidden;
    const int rank = config_.size("hc_lowrank");
    std::vector<Module> down{{module + "input_mix_weight_down", rank}};
    if (writes) down.push_back({module + "block_inject_weight", streams_});
    auto made = std::make_shared<GatedConnection>();
    made->streams = streams_;
    made->norm = norm(module + "hc_norm", width);
    made->down = loader_.linear(down, width);
    made->up = loader_.linear({{module + "input_mix_weight_up", width}}, rank);
    for (const Linear& matrix : {made->down, made->up}) {
      matrix.keep_unquantized();
      matrix.split({Split::Kind::kReplicated});
    }
    made->share = {loader_.device(), 1 / static_cast<float>(streams_)};
    return made;
  }

 private:
  Norm norm(const std::string& module, int width) const {
    return loader_.rms_norm(module, width, shape_.epsilon, shape_.norm_offset);
  }

  LinearAttention delta_net(const std::string& prefix) const {
    const std::string gate =
        config_.text(config_.is_set("output_gate_type") ? "output_gate_type" : "hidden_act").value_or("silu");
    if (gate != "sigmoid" && gate != "silu")
      fail("{} has an output_gate_type or hidden_act of {}; only sigmoid and silu gate", config_.origin(), gate);
    LinearAttention::Description net = describe_delta_net(config_, prefix, shape_);
    net.gate_activation = gate == "sigmoid" ? Activation::kSigmoid : Activation::kSilu;
    return {loader_, std::nullopt, std::move(net)};
  }

  IndexedAttention attention(const std::string& prefix) const {
    constexpr int kMostHeadsOrRatio = 1024;
    const int heads = bounded_size(config_, "indexer_n_heads", kMostHeadsOrRatio);
    const int dim = bounded_size(config_, "indexer_head_dim", SparseAttentionOp::kMostKeyDim);
    const int ratio = bounded_size(config_, "indexer_compress_ratio", kMostHeadsOrRatio);
    const int budget = bounded_size(config_, "indexer_budget", ratio * IndexOp::kMostChosen);
    if (budget % ratio != 0 || dim < rope_->width() || config_.size("indexer_kv_heads") != 1) {
      fail(
          "{} needs an indexer_budget that its indexer_compress_ratio divides, an indexer_head_dim with room for RoPE, "
          "and an indexer_kv_heads of 1; restore the file",
          config_.origin());
    }
    const std::string module = prefix + "self_attn.indexer.";
    const Precision& precision = loader_.precision();
    Indexer indexer{
        .projection = loader_.linear({{module + "index_qk_proj", (heads + 1) * dim}}, shape_.hidden),
        .query_norm = norm(module + "q_layernorm", dim),
        .keys = {.dim = dim,
                 .type = precision.cache_dtype,
                 .norm = norm(module + "k_layernorm", dim),
                 .pool =
                     CachedKeys::Pool{
                         .ratio = ratio, .token_type = precision.dtype, .rope = rope_, .frequencies = frequencies_}},
        .most = budget / ratio};
    // Its rounding would change which tokens are seen.
    indexer.projection.keep_unquantized();
    return {qwen_gated_attention(config_, loader_, prefix, shape_, rope_, false), std::move(indexer),
            precision.cache_dtype};
  }

  const Settings& config_;
  WeightLoader& loader_;
  LlamaLayerShape shape_;
  std::vector<std::string> types_;
  int streams_;
  std::shared_ptr<const Rope> rope_;
  Buffer frequencies_;
};

ModelParts build_qwen4(const Settings& config, WeightLoader& loader, int max_model_len) {
  const Qwen4Layers make_layer(config, loader, max_model_len);
  loader.ignore("mtp.");  // The model's own draft head.
  const bool tied = config.flag("tie_word_embeddings").value_or(false);
  const Linear embedding =
      loader.embedding({"model.embed_tokens", config.size("vocab_size")}, make_layer.hidden(), tied);
  std::vector<Layer> layers;
  for (int index = 0; index < config.size("num_hidden_layers"); ++index) layers.push_back(make_layer(index));
  return {.embedding = embedding,
          .backbone = {loader.rank(), std::move(layers), loader.precision().cache_dtype},
          .head = loader.head(embedding, tied),
          .mixer = make_layer.connection("model.hyper_connection_mixer.", false)};
}

// Published files call the indexed layers full, and Transformers saves them as indexed.
Settings derive_qwen4(const Settings& config) {
  if (!config.has("layer_types")) return derive_qwen_hybrid(config);
  std::vector<std::string> types = config.texts("layer_types");
  for (std::string& type : types) {
    if (type == "indexed_attention" || type == "deepseek_sparse_attention") type = kFullAttention;
  }
  return {Json{{"layer_types", types}}, ""};
}

constexpr std::string_view kQwen4Defaults = R"({
  "vocab_size": 248320, "hidden_size": 2048, "intermediate_size": 12288, "num_hidden_layers": 40,
  "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
  "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
  "linear_num_value_heads": 32, "hc_count": 4, "hc_lowrank": 320, "indexer_n_heads": 16, "indexer_kv_heads": 1,
  "indexer_head_dim": 256, "indexer_budget": 2048, "indexer_compress_ratio": 4})";
// Flash-Next's class has none for the indexer, so its files give them all.
constexpr std::string_view kQwen4MixtureDefaults = R"({
  "vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40,
  "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256, "max_position_embeddings": 32768,
  "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
  "linear_num_value_heads": 32, "hc_count": 4, "hc_lowrank": 320, "indexer_n_heads": 4, "indexer_kv_heads": 1,
  "indexer_head_dim": 256, "indexer_budget": 2048, "indexer_compress_ratio": 4, "moe_intermediate_size": 512,
  "shared_expert_intermediate_size": 512, "num_experts_per_tok": 10, "num_experts": 512, "norm_topk_prob": true,
  "ple_conv_kernel_size": 4, "ngram_size": 3, "heads_per_ngram": 8, "ngram_vocab_size_base": 20000000,
  "make_ngram_vocab_size_divisible_by": 128})";

constexpr Family qwen4_family(std::string_view architecture, std::string_view model_type, bool has_experts) {
  return {.architecture = architecture,
          .model_type = model_type,
          .build = build_qwen4,
          .defaults = has_experts ? kQwen4MixtureDefaults : kQwen4Defaults,
          .fixed = has_experts ? R"({"use_sliding_window": false, "intermediate_size": 1})"
                               : R"({"use_sliding_window": false, "num_experts": null, "ple_layer_ids": null})",
          .reads_layer_types = true,
          .turns_part = true,
          .derive = derive_qwen4};
}

}  // namespace

extern constexpr Family kQwen4Text = qwen4_family("Qwen4ForCausalLM", "qwen4_text", false);
extern constexpr Family kQwen4ExpText = qwen4_family("Qwen4ExpForCausalLM", "qwen4_exp_text", true);
extern constexpr Family kQwen4MoeText = qwen4_family("Qwen4MoeForCausalLM", "qwen4_moe_text", true);
extern const Family kQwen4 = kQwen4Text.inside({"Qwen4ForConditionalGeneration", "qwen4", {"visual."}, false});
extern const Family kQwen4Exp =
    kQwen4ExpText.inside({"Qwen4ExpForConditionalGeneration", "qwen4_exp", {"visual."}, false});
extern const Family kQwen4Moe =
    kQwen4MoeText.inside({"Qwen4MoeForConditionalGeneration", "qwen4_moe", {"visual."}, false});

}  // namespace outrider
