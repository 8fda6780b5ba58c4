// The tower of Qwen3-VL and Qwen3.5.
#include <fmt/core.h>

#include "models/config.h"
#include "models/vision/towers.h"

namespace outrider {
namespace {

constexpr float kQwenTowerEpsilon = 1e-6F;

TowerLayer qwen_tower_layer(const Settings& tower, WeightLoader& loader, const std::string& prefix) {
  const int hidden = tower.size("hidden_size");
  const int inner = tower.size("intermediate_size");
  return {.attention_norm = loader.layer_norm(prefix + "norm1", hidden, kQwenTowerEpsilon),
          .query_key_value = {{loader.linear({{prefix + "attn.qkv", 3 * hidden, true}}, hidden)}},
          .core = plain_tower_attention(tower, "num_heads"),
          .output_projection = {loader.linear({{prefix + "attn.proj", hidden, true}}, hidden)},
          .mlp_norm = loader.layer_norm(prefix + "norm2", hidden, kQwenTowerEpsilon),
          .up = {{loader.linear({{prefix + "mlp.linear_fc1", inner, true}}, hidden)}},
          .activation = read_activation(tower, "hidden_act", "gelu_pytorch_tanh"),
          .down = {loader.linear({{prefix + "mlp.linear_fc2", hidden, true}}, inner)}};
}

Connector qwen_merger(const VisionConfig& vision, int text_width, WeightLoader& loader, const std::string& prefix,
                      bool normalizes_tokens) {
  const int hidden = vision.tower.size("hidden_size");
  const int joined = hidden * vision.token_patches();
  Connector merger{.first = loader.linear({{prefix + "linear_fc1", joined, true}}, joined),
                   .second = loader.linear({{prefix + "linear_fc2", text_width, true}}, joined)};
  (normalizes_tokens ? merger.token_norm : merger.patch_norm) =
      loader.layer_norm(prefix + "norm", normalizes_tokens ? joined : hidden, kQwenTowerEpsilon);
  return merger;
}

}  // namespace

TowerParts qwen_tower(const VisionConfig& vision, int text_width, WeightLoader& loader) {
  const Settings& tower = vision.tower;
  const std::string root = "model.visual.";
  loader.add_alias(root, "model.language_model.visual.");
  const int hidden = tower.size("hidden_size");
  const int frames = tower.size("temporal_patch_size");
  TowerParts parts{.embedding = {.projection = flattened(loader, root + "patch_embed.proj.weight",
                                                         {hidden, 3, frames, vision.patch, vision.patch}, 1,
                                                         root + "patch_embed.proj.bias"),
                                 .frames = frames,
                                 .table = flattened(loader, root + "pos_embed.weight",
                                                    {tower.size("num_position_embeddings"), hidden}, 1),
                                 .positions = PatchEmbedding::Positions::kInterpolated},
                   .connector = qwen_merger(vision, text_width, loader, root + "merger.", false),
                   .frequencies = axial_frequencies(tower, hidden / tower.size("num_heads"), 1e4)};
  const std::vector<int> tapped = tower.integers("deepstack_visual_indexes");
  for (int index = 0; index < tower.size("depth"); ++index) {
    parts.layers.push_back(qwen_tower_layer(tower, loader, fmt::format("{}blocks.{}.", root, index)));
    const auto found = std::ranges::find(tapped, index);
    if (found == tapped.end()) continue;
    const std::string prefix = fmt::format("{}deepstack_merger_list.{}.", root, found - tapped.begin());
    parts.deepstack.emplace_back(index, qwen_merger(vision, text_width, loader, prefix, true));
  }
  return parts;
}

}  // namespace outrider
