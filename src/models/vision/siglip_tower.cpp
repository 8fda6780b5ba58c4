// SigLIP, as Gemma 3 and Idefics 3 (SmolVLM) have it.
#include "base/error.h"
#include "models/config.h"
#include "models/vision/towers.h"

namespace outrider {
namespace {

float siglip_epsilon(const Settings& tower) { return static_cast<float>(tower.positive("layer_norm_eps", 1e-6)); }

TowerLayer siglip_layer(const Settings& tower, WeightLoader& loader, const std::string& prefix) {
  const int hidden = tower.size("hidden_size");
  const int inner = tower.size("intermediate_size");
  const auto module = [&](const char* name, int outputs) { return Module{prefix + name, outputs, true}; };
  return {.attention_norm = loader.layer_norm(prefix + "layer_norm1", hidden, siglip_epsilon(tower)),
          .query_key_value = {{loader.linear({module("self_attn.q_proj", hidden), module("self_attn.k_proj", hidden),
                                              module("self_attn.v_proj", hidden)},
                                             hidden)}},
          .core = plain_tower_attention(tower, "num_attention_heads"),
          .output_projection = {loader.linear({module("self_attn.out_proj", hidden)}, hidden)},
          .mlp_norm = loader.layer_norm(prefix + "layer_norm2", hidden, siglip_epsilon(tower)),
          .up = {{loader.linear({module("mlp.fc1", inner)}, hidden)}},
          .activation = read_activation(tower, "hidden_act", "gelu_pytorch_tanh"),
          .down = {loader.linear({module("mlp.fc2", hidden)}, inner)}};
}

TowerParts siglip_tower(const VisionConfig& vision, WeightLoader& loader, const std::string& root) {
  const Settings& tower = vision.tower;
  const int hidden = tower.size("hidden_size");
  const std::int64_t side = tower.size("image_size") / vision.patch;
  if (side == 0 || side % vision.merge != 0)
    fail("the vision tower's image_size in {} is no whole number of tokens", tower.origin());
  const std::string patch = root + "embeddings.patch_embedding";
  TowerParts parts{.embedding = {.projection = flattened(loader, patch + ".weight",
                                                         {hidden, 3, vision.patch, vision.patch}, 1, patch + ".bias"),
                                 .frames = 1,
                                 .table = flattened(loader, root + "embeddings.position_embedding.weight",
                                                    {side * side, hidden}, 1)}};
  for (int index = 0; index < tower.size("num_hidden_layers"); ++index)
    parts.layers.push_back(siglip_layer(tower, loader, fmt::format("{}encoder.layers.{}.", root, index)));
  parts.connector.patch_norm = loader.layer_norm(root + "post_layernorm", hidden, siglip_epsilon(tower));
  return parts;
}

}  // namespace

TowerParts gemma3_tower(const VisionConfig& vision, int text_width, WeightLoader& loader) {
  const std::string root = "model.vision_tower.";
  loader.add_alias(root, "vision_tower.vision_model.");
  loader.add_alias(root, "model.vision_tower.vision_model.");
  for (const char* unused : {"vision_model.head.", "vision_tower.head."}) loader.leave_out(unused);
  TowerParts parts = siglip_tower(vision, loader, root);
  const int hidden = vision.tower.size("hidden_size");
  const std::string projector = "model.multi_modal_projector.";
  Connector& connector = parts.connector;
  connector.scales =
      upload_vector(loader.device(), std::vector(hidden, 1 / static_cast<float>(vision.token_patches())));
  connector.token_norm = loader.rms_norm(projector + "mm_soft_emb_norm", hidden, siglip_epsilon(vision.tower), 1);
  const std::string projection = projector + "mm_input_projection";
  connector.first = loader.as_module(
      projection,
      loader.linear(WeightSpec{.parts = {{loader.take(projection + "_weight", {hidden, text_width})}}}, true));
  return parts;
}

TowerParts idefics3_tower(const VisionConfig& vision, int text_width, WeightLoader& loader) {
  TowerParts parts = siglip_tower(vision, loader, "model.vision_model.");
  parts.connector.first = loader.linear({{"model.connector.modality_projection.proj", text_width}},
                                        vision.tower.size("hidden_size") * vision.token_patches());
  return parts;
}

}  // namespace outrider
