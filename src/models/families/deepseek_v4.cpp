#include <utility>
#include <vector>

#include "base/error.h"
#include "models/blocks/compressed_attention.h"
#include "models/families.h"
#include "models/families/deepseek_v4_config.h"
#include "models/families/mixtures.h"

namespace outrider {
namespace {

constexpr int kMostIndexHeads = 1024;
constexpr int kWidestGroup = 1 << 16;

LlamaLayerShape read_v4_shape(const Settings& config) {
  LlamaLayerShape shape(config.patched(Settings::parse(
      fmt::format(R"({{"num_key_value_heads": 1, "intermediate_size": {}}})", config.size("moe_intermediate_size")),
      "")));
  if (shape.activation != Activation::kSilu || static_cast<float>(config.positive("swiglu_limit")) != kSiluLimit)
    fail("{} changes hidden_act or swiglu_limit; only silu and {} are supported", config.origin(), kSiluLimit);
  shape.activation = Activation::kClampedSilu;
  return shape;
}

class DeepseekV4Layers {
 public:
  DeepseekV4Layers(const Settings& config, WeightLoader& loader, int max_model_len)
      : config_(config),
        loader_(loader),
        shape_(read_v4_shape(config)),
        head_dim_(bounded_size(config, "head_dim", SparseAttentionOp::kMostValueDim)),
        query_rank_(config.size("q_lora_rank")),
        main_rope_(std::make_shared<const Rope>(deepseek_v4::main_rope(config), head_dim_, max_model_len)),
        compress_rope_(std::make_shared<const Rope>(deepseek_v4::compress_rope(config), head_dim_, max_model_len)),
        frequencies_(upload_vector(loader.device(), compress_rope_->frequencies())) {}

  const LlamaLayerShape& shape() const { return shape_; }

  Layer operator()(const std::string& prefix, int index) const {
    return layer(prefix, deepseek_v4::kind_of_layer(config_, index));
  }

  Layer layer(const std::string& prefix, const deepseek_v4::LayerKind& kind) const {
    CompressedAttention first = attention(prefix, kind);
    first.connection = connection(prefix + "attn_hc.", true);
    Experts routed = experts(prefix, kind.is_hashed);
    routed.connection = connection(prefix + "ffn_hc.", true);
    const bool bias = config_.flag("mlp_bias").value_or(false);
    FeedForward shared{routed.input_norm.value(),
                       gated_mlp(loader_, prefix + "mlp.shared_experts.", shape_.hidden, shape_.inner, bias),
                       shape_.activation};
    shared.is_parallel = true;
    return layer_of(std::move(first), std::move(routed), std::move(shared));
  }

  std::shared_ptr<const HyperConnection> connection(const std::string& prefix, bool writes) const {
    constexpr int kMostIterations = 1000;
    auto made = std::make_shared<ManifoldConnection>();
    made->streams = bounded_size(config_, "hc_mult", kMostStreams);
    const int outputs = writes ? (2 + made->streams) * made->streams : made->streams;
    made->norm = {.epsilon = shape_.epsilon};
    made->projection =
        exact_matrix(loader_.take(prefix + "fn", {outputs, std::int64_t{made->streams} * shape_.hidden}));
    made->scales = vector(prefix + "scale", {writes ? 3 : 1});
    made->biases = vector(prefix + "base", {outputs});
    made->iterations = bounded_size(config_, "hc_sinkhorn_iters", kMostIterations);
    made->epsilon = static_cast<float>(config_.number("hc_eps").value_or(0));
    return made;
  }

 private:
  Buffer vector(const std::string& name, const std::vector<std::int64_t>& shape) const {
    return upload_vector(loader_.device(), loader_.take(name, shape).to_floats());
  }

  Linear exact_matrix(HostTensor tensor) const {
    Linear matrix = loader_.linear(WeightSpec{.parts = {{std::move(tensor)}}});
    matrix.keep_float32();
    matrix.split({Split::Kind::kReplicated});
    return matrix;
  }

  // RoPE turns the last features.
  CachedKeys keys(const std::string& module, int dim, const Rope& rope) const {
    return {.dim = dim,
            .type = loader_.precision().cache_dtype,
            .norm = loader_.rms_norm(module + "kv_norm", dim, shape_.epsilon),
            .first_rotated = dim - rope.width(),
            .interleaved = true};
  }

  // The runs of an indexed layer overlap. Its matrix goes on with `more`, and is not quantized, as in the authors' own.
  CompressedAttention::Compressor compressor(const std::string& module, int dim, const deepseek_v4::LayerKind& kind,
                                             std::vector<Module> more = {}) const {
    const int width = (kind.is_indexed ? 2 : 1) * dim;
    more.insert(more.begin(), {{module + "kv_proj", width}, {module + "gate_proj", width}});
    CompressedAttention::Compressor made{loader_.linear(more, shape_.hidden), keys(module, dim, *compress_rope_)};
    made.projection.keep_unquantized();
    made.keys.pool = {.ratio = kind.ratio,
                      .vectors = 2 * width / dim,
                      .score_bias = vector(module + "position_bias", {kind.ratio, width}),
                      .token_type = loader_.precision().dtype,
                      .rope = compress_rope_,
                      .frequencies = frequencies_};
    return made;
  }

  Indexer indexer(const std::string& module, const deepseek_v4::LayerKind& kind) const {
    const int heads = bounded_size(config_, "index_n_heads", kMostIndexHeads);
    const int dim = bounded_size(config_, "index_head_dim", SparseAttentionOp::kMostKeyDim);
    if (dim < compress_rope_->width())
      fail("{} gives an index_head_dim of {}, but RoPE turns {} features", config_.origin(), dim,
           compress_rope_->width());
    auto [projection, pooled] = compressor(module, dim, kind, {{module + "scorer.weights_proj", heads}});
    return {.projection = std::move(projection),
            .query = loader_.linear({{module + "q_b_proj", heads * dim}}, query_rank_),
            .keys = std::move(pooled),
            .most = bounded_size(config_, "index_topk", IndexOp::kMostChosen)};
  }

  CompressedAttention attention(const std::string& prefix, const deepseek_v4::LayerKind& kind) const {
    const std::string module = prefix + "self_attn.";
    const int width = shape_.heads.query_width();
    CompressedAttention block;
    block.groups = config_.size("o_groups");
    if (shape_.heads.heads % block.groups != 0)
      fail("{} has a num_attention_heads that its o_groups do not divide; restore the file", config_.origin());
    const int narrowed = block.groups * bounded_size(config_, "o_lora_rank", kWidestGroup);
    block.input_norm = shape_.norm(loader_, prefix + "input_layernorm");
    block.rotary = kind.ratio > 0 ? compress_rope_ : main_rope_;
    block.compression =
        loader_.linear({{module + "q_a_proj", query_rank_}, {module + "kv_proj", head_dim_}}, shape_.hidden);
    block.query_norm = loader_.rms_norm(module + "q_a_norm", query_rank_, shape_.epsilon);
    block.query = loader_.linear({{module + "q_b_proj", width}}, query_rank_);
    block.head_norm = {.epsilon = shape_.epsilon};
    block.recent = keys(module, head_dim_, *block.rotary);
    block.recent.window = config_.size("sliding_window");
    if (kind.ratio > 0) block.compressor = compressor(module + "compressor.", head_dim_, kind);
    if (kind.is_indexed) block.indexer = indexer(module + "compressor.indexer.", kind);
    block.sinks = vector(module + "sinks", {shape_.heads.heads});
    const auto by_groups = [blocks = PerHead{block.groups}](const WeightSpec::Part& whole) {
      return WeightSpec{.parts = {{whole.matrix, whole.bias}}, .per_head = blocks};
    };
    block.group_projection =
        loader_.derived({module + "o_a_proj", narrowed}, width / block.groups, {by_groups}).front();
    block.output_projection = loader_.linear({{module + "o_b_proj", shape_.hidden}}, narrowed);
    return block;
  }

  // Each token's experts, as floats.
  Linear listed_experts(const std::string& name, const Router& router) const {
    const std::vector<std::int64_t> shape{config_.size("vocab_size"), router.chosen};
    const HostTensor table = loader_.take(name, shape);
    std::vector<float> ids(table.elements());
    const std::vector<std::int64_t> stored = loader_.is_dummy() ? std::vector<std::int64_t>() : table.to_integers();
    for (std::int64_t i = 0; i < std::ssize(ids); ++i) {
      const std::int64_t id = stored.empty() ? i % router.scores.outputs() : stored[i];
      if (id < 0 || id >= router.scores.outputs())
        fail("tensor {} of {} names the expert {}, which does not exist; fetch it again", name, loader_.origin(), id);
      ids[i] = static_cast<float>(id);
    }
    return exact_matrix(HostTensor::from_floats(name, shape, ids));
  }

  Experts experts(const std::string& prefix, bool is_hashed) const {
    const std::string scoring = config_.text("scoring_func").value_or("");
    if (scoring != "sqrtsoftplus" && scoring != "sigmoid")
      fail("{} has the scoring_func {}; only sqrtsoftplus and sigmoid are supported", config_.origin(), scoring);
    if (!config_.flag("norm_topk_prob").value_or(true))
      fail("{} turns norm_topk_prob off, which vLLM obeys and Transformers does not; remove it", config_.origin());
    Experts block =
        load_experts(config_, loader_, prefix, "mlp.", shape_, {}, config_.size("n_routed_experts"), shape_.inner);
    Router& router = block.router;
    if (is_hashed) {
      router.listed = listed_experts(prefix + "mlp.gate.tid2eid", router);
    } else {
      router.bias = vector(prefix + "mlp.gate.e_score_correction_bias", {router.scores.outputs()});
    }
    router.gating = {.function = scoring == "sigmoid" ? Gating::Function::kSigmoid : Gating::Function::kSqrtSoftplus,
                     .bias = router.bias.get(),
                     .scale = static_cast<float>(config_.positive("routed_scaling_factor"))};
    return block;
  }

  const Settings& config_;
  WeightLoader& loader_;
  LlamaLayerShape shape_;
  int head_dim_;
  int query_rank_;
  std::shared_ptr<const Rope> main_rope_;
  std::shared_ptr<const Rope> compress_rope_;
  Buffer frequencies_;  // Of the latter.
};

ModelParts build_deepseek_v4(const Settings& config, WeightLoader& loader, int max_model_len) {
  loader.rename(deepseek_v4::name_in_transformers);
  loader.leave_out("mtp.");
  const DeepseekV4Layers layers(config, loader, max_model_len);
  ModelParts parts = llama_model(config, loader, layers.shape(), layers);
  parts.mixer = layers.connection("model.hc_head.hc_", false);
  return parts;
}

// Its layer has only a window.
MtpModule build_deepseek_v4_mtp(const Settings& config, WeightLoader& loader, int max_model_len) {
  const std::string prefix = "model.mtp.0.";
  loader.rename(deepseek_v4::name_in_transformers);
  loader.ignore(prefix + "emb.");
  loader.ignore(prefix + "head.");
  for (int later = 1; loader.has(fmt::format("model.mtp.{}.enorm.weight", later)); ++later)
    loader.ignore(fmt::format("mtp.{}.", later));
  const DeepseekV4Layers layers(config, loader, max_model_len);
  const LlamaLayerShape& shape = layers.shape();
  MtpModule module{.embedding_norm = shape.norm(loader, prefix + "enorm"),
                   .state_norm = shape.norm(loader, prefix + "hnorm"),
                   .projection = loader.linear({{prefix + "h_proj", shape.hidden}}, shape.hidden),
                   .final_norm = shape.norm(loader, prefix + "kv_norm"),  // As every "norm" within a module is renamed.
                   .embedding_projection = loader.linear({{prefix + "e_proj", shape.hidden}}, shape.hidden),
                   .mixer = layers.connection(prefix + "hc_head.hc_", false)};
  module.layers.push_back(layers.layer(prefix, {}));
  return module;
}

constexpr std::string_view kDeepseekV4Defaults = R"({
  "vocab_size": 129280, "hidden_size": 4096, "moe_intermediate_size": 2048, "num_hidden_layers": 43,
  "num_attention_heads": 64, "head_dim": 512, "q_lora_rank": 1024, "num_experts_per_tok": 6, "n_routed_experts": 256,
  "scoring_func": "sqrtsoftplus", "routed_scaling_factor": 1.5, "max_position_embeddings": 1048576,
  "rope_theta": 10000, "compress_rope_theta": 160000, "hc_mult": 4, "hc_sinkhorn_iters": 20, "hc_eps": 1e-6,
  "swiglu_limit": 10, "sliding_window": 128, "o_groups": 8, "o_lora_rank": 1024, "index_n_heads": 64,
  "index_head_dim": 128, "index_topk": 512})";

}  // namespace

extern const Family kDeepseekV4{
    .architecture = "DeepseekV4ForCausalLM",
    .model_type = "deepseek_v4",
    .build = build_deepseek_v4,
    .defaults = kDeepseekV4Defaults,
    .fixed = Family::kWindow,
    .aliases = R"({"num_local_experts": "n_routed_experts", "intermediate_size": "moe_intermediate_size"})",
    .reads_layer_types = true,
    .turns_part = true,
    .build_mtp = build_deepseek_v4_mtp};

}  // namespace outrider
