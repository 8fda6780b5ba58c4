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

float epsilon_of(const Settings& config) {
  return static_cast<float>(config.number("layer_norm_epsilon").value_or(1e-5));
}

Layer gpt2_layer(const Settings& config, WeightLoader& loader, int index, const HeadShape& heads) {
  const std::string prefix = fmt::format("transformer.h.{}.", index);
  const int hidden = heads.query_width();
  const int inner = config.size("n_inner", 4 * hidden);
  const auto projection = [&](const char* name, int inputs, int outputs) {
    return loader.linear({{prefix + name, outputs, true}}, inputs, WeightLoader::Layout::kTransposed);
  };
  float scale = 1;
  if (config.flag("scale_attn_weights").value_or(true)) scale /= std::sqrt(static_cast<float>(heads.head_dim));
  if (config.flag("scale_attn_by_inverse_layer_idx").value_or(false)) scale /= static_cast<float>(index + 1);
  Attention attention;
  attention.input_norm = loader.layer_norm(prefix + "ln_1", hidden, epsilon_of(config));
  attention.query_key_value = projection("attn.c_attn", hidden, 3 * hidden);
  attention.core = {.state = {heads}, .scale = scale};
  attention.output_projection = projection("attn.c_proj", hidden, hidden);
  FeedForward mlp{loader.layer_norm(prefix + "ln_2", hidden, epsilon_of(config)),
                  {projection("mlp.c_fc", hidden, inner), projection("mlp.c_proj", inner, hidden)},
                  read_activation(config, "activation_function", "gelu_new")};
  return layer_of(std::move(attention), std::move(mlp));
}

ModelParts build_gpt2(const Settings& config, WeightLoader& loader, int max_model_len) {
  const int hidden = config.size("n_embd");
  const int count = config.size("n_head");
  if (hidden % count != 0) fail("n_embd in {} is not a multiple of n_head; restore the file", config.origin());
  const int positions = config.size("n_positions");
  if (max_model_len > positions) {
    fail("this model has embeddings for only {} positions; lower --max-model-len from {}", positions, max_model_len);
  }
  const HeadShape heads{count, count, hidden / count};
  const bool tied = config.flag("tie_word_embeddings").value_or(true);
  const Linear embedding = loader.embedding({"transformer.wte", config.size("vocab_size")}, hidden, tied);
  std::vector<Layer> layers;
  for (int index = 0; index < config.size("n_layer"); ++index) {
    layers.push_back(gpt2_layer(config, loader, index, heads));
  }
  // The causal mask, which old checkpoints saved.
  loader.ignore(".attn.bias");
  loader.ignore(".attn.masked_bias");
  if (config.flag("add_cross_attention").value_or(false)) {
    // Without an encoder's states, these do nothing.
    loader.leave_out(".crossattention.");
    loader.leave_out(".ln_cross_attn.");
  }
  return {.embedding = embedding,
          .positions = loader.table({"transformer.wpe", positions}, hidden),
          .backbone = {loader.rank(), std::move(layers), loader.precision().cache_dtype},
          .final_norm = loader.layer_norm("transformer.ln_f", hidden, epsilon_of(config)),
          .head = loader.head(embedding, tied)};
}

constexpr std::string_view kGpt2Defaults = R"({
  "vocab_size": 50257, "n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024})";

}  // namespace

extern const Family kGpt2{.architecture = "GPT2LMHeadModel",
                          .model_type = "gpt2",
                          .build = build_gpt2,
                          .defaults = kGpt2Defaults,
                          .fixed = R"({
  "use_sliding_window": false, "rope_parameters": null, "rope_scaling": null, "partial_rotary_factor": null})",
                          .aliases = R"({
  "hidden_size": "n_embd", "num_hidden_layers": "n_layer", "num_attention_heads": "n_head",
  "max_position_embeddings": "n_positions"})"};

}  // namespace outrider
