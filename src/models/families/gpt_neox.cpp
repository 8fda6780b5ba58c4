#include <cmath>
#include <utility>
#include <vector>

#include "base/error.h"
#include "models/blocks/attention.h"
#include "models/blocks/feed_forward.h"
#include "models/config.h"
#include "models/families.h"

namespace outrider {
namespace {

// The checkpoint has each head's query, key and value together. This lists all queries, then keys, then values.
std::vector<int> rows_by_kind(const HeadShape& heads) {
  std::vector<int> rows;
  for (int kind = 0; kind < 3; ++kind) {
    for (int feature = 0; feature < heads.query_width(); ++feature) {
      rows.push_back((feature / heads.head_dim * 3 + kind) * heads.head_dim + feature % heads.head_dim);
    }
  }
  return rows;
}

Norm norm_of(const Settings& config, WeightLoader& loader, const std::string& module, int width) {
  return loader.layer_norm(module, width, static_cast<float>(config.number("layer_norm_eps").value_or(1e-5)));
}

Layer neox_layer(const Settings& config, WeightLoader& loader, int index, const HeadShape& heads,
                 std::shared_ptr<const Rope> rope) {
  const std::string prefix = fmt::format("gpt_neox.layers.{}.", index);
  const int hidden = heads.query_width();
  const int inner = config.size("intermediate_size");
  const bool bias = config.flag("attention_bias").value_or(true);
  Attention attention;
  attention.input_norm = norm_of(config, loader, prefix + "input_layernorm", hidden);
  attention.query_key_value =
      loader.rearranged({prefix + "attention.query_key_value", 3 * hidden, bias}, hidden, {rows_by_kind(heads)});
  attention.core = {
      .state = {heads}, .scale = 1 / std::sqrt(static_cast<float>(heads.head_dim)), .rope = std::move(rope)};
  attention.output_projection = loader.linear({{prefix + "attention.dense", hidden, bias}}, hidden);
  FeedForward mlp{norm_of(config, loader, prefix + "post_attention_layernorm", hidden),
                  {loader.linear({{prefix + "mlp.dense_h_to_4h", inner, true}}, hidden),
                   loader.linear({{prefix + "mlp.dense_4h_to_h", hidden, true}}, inner)},
                  read_activation(config, "hidden_act", "gelu")};
  mlp.is_parallel = config.flag("use_parallel_residual").value_or(true);
  return layer_of(std::move(attention), std::move(mlp));
}

ModelParts build_gpt_neox(const Settings& config, WeightLoader& loader, int max_model_len) {
  const int hidden = config.size("hidden_size");
  const int count = config.size("num_attention_heads");
  if (hidden % count != 0)
    fail("hidden_size in {} is not a multiple of num_attention_heads; restore the file", config.origin());
  const HeadShape heads{count, count, hidden / count};
  if (config.size("head_dim", heads.head_dim) != heads.head_dim)
    fail("head_dim in {} is not hidden_size / num_attention_heads; restore the file", config.origin());
  const auto rope = std::make_shared<const Rope>(config, heads.head_dim, max_model_len);
  loader.add_alias("lm_head", "embed_out");
  loader.add_alias("gpt_neox.", "");
  const bool tied = config.flag("tie_word_embeddings").value_or(false);
  const Linear embedding = loader.embedding({"gpt_neox.embed_in", config.size("vocab_size")}, hidden, tied);
  std::vector<Layer> layers;
  for (int index = 0; index < config.size("num_hidden_layers"); ++index) {
    layers.push_back(neox_layer(config, loader, index, heads, rope));
  }
  // The causal mask and the frequencies, which old checkpoints saved.
  for (const char* part : {".attention.bias", ".attention.masked_bias", ".rotary_emb."}) loader.ignore(part);
  return {.embedding = embedding,
          .backbone = {loader.rank(), std::move(layers), loader.precision().cache_dtype},
          .final_norm = norm_of(config, loader, "gpt_neox.final_layer_norm", hidden),
          .head = loader.head(embedding, tied)};
}

constexpr std::string_view kGptNeoxDefaults = R"({
  "vocab_size": 50432, "hidden_size": 6144, "intermediate_size": 24576, "num_hidden_layers": 44,
  "num_attention_heads": 64, "max_position_embeddings": 2048, "rotary_emb_base": 1e4, "rotary_pct": 0.25})";

}  // namespace

extern const Family kGptNeox{.architecture = "GPTNeoXForCausalLM",
                             .model_type = "gpt_neox",
                             .build = build_gpt_neox,
                             .defaults = kGptNeoxDefaults,
                             .fixed = Family::kNoWindow,
                             .aliases = R"({"rotary_emb_base": "rope_theta", "rotary_pct": "partial_rotary_factor"})",
                             .turns_part = true};

}  // namespace outrider
