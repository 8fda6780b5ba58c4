#include <vector>

#include "base/error.h"
#include "models/families.h"
#include "models/families/llama.h"
#include "models/windows.h"

namespace outrider {
namespace {

// Despite its name, `no_rope_layers` has a one for each layer that has RoPE.
bool has_rope(const Settings& config, int layer) {
  if (!config.has("no_rope_layers")) return (layer + 1) % config.size("no_rope_layer_interval") != 0;
  const std::vector<int> flags = config.integers("no_rope_layers");
  if (layer >= std::ssize(flags))
    fail("\"no_rope_layers\" in {} has {} entries, but needs one for each layer", config.origin(), flags.size());
  return flags[layer] != 0;
}

// Llama with some layers that have no RoPE. Those are the ones that slide, if any do and no list says otherwise.
ModelParts build_smollm3(const Settings& config, WeightLoader& loader, int max_model_len) {
  const LlamaLayerShape shape(config);
  const auto rope = std::make_shared<const Rope>(config, shape.heads.head_dim, max_model_len);
  const bool bias = config.flag("attention_bias").value_or(false);
  LlamaVariant variant{
      .query_key_value_bias = bias, .output_bias = bias, .mlp_bias = config.flag("mlp_bias").value_or(false)};
  return llama_model(config, loader, shape, [&](const std::string& prefix, int index) {
    const bool turns = has_rope(config, index);
    const int unlisted_window = turns ? 0 : attention_window(config);
    variant.window = config.is_set("layer_types") ? listed_window(config, index) : unlisted_window;
    return llama_layer(loader, prefix, shape, turns ? rope : nullptr, variant);
  });
}

constexpr std::string_view kSmolLm3Defaults = R"({
  "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36,
  "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32768, "rope_theta": 2e6,
  "no_rope_layer_interval": 4, "tie_word_embeddings": true})";

}  // namespace

extern const Family kSmolLm3{.architecture = "SmolLM3ForCausalLM",
                             .model_type = "smollm3",
                             .build = build_smollm3,
                             .defaults = kSmolLm3Defaults,
                             .fixed = "{}",
                             .reads_layer_types = true};

}  // namespace outrider
