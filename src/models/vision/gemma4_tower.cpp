// Gemma 4's tower, and the embedding of patches that its unified models have instead.
#include <cmath>

#include "base/error.h"
#include "models/config.h"
#include "models/vision/towers.h"
#include "models/weights/tensor_views.h"

namespace outrider {
namespace {

float gemma4_tower_epsilon(const Settings& tower) { return static_cast<float>(tower.positive("rms_norm_eps", 1e-6)); }

// Each half of a head is turned by itself. In this order, features i and i + head_dim / 2 are a pair, as RoPE has them.
std::vector<int> paired_order(int heads, int head_dim) {
  const int quarter = head_dim / 4;
  std::vector<int> order;
  for (int head = 0; head < heads; ++head) {
    for (const int part : {0, 2, 1, 3})
      std::ranges::copy(consecutive(head * head_dim + part * quarter, quarter), std::back_inserter(order));
  }
  return order;
}

class Gemma4TowerLayers {
 public:
  Gemma4TowerLayers(const Settings& tower, WeightLoader& loader)
      : tower_(tower),
        loader_(loader),
        hidden_(tower.size("hidden_size")),
        heads_{tower.size("num_attention_heads"), tower.size("num_key_value_heads"), tower.size("head_dim")} {
    if (heads_.heads % heads_.kv_heads != 0)
      fail("the vision tower's num_attention_heads in {} is not a multiple of num_key_value_heads", tower.origin());
  }

  TowerLayer make(const std::string& prefix) {
    const int inner = tower_.size("intermediate_size");
    const std::string attention = prefix + "self_attn.";
    const auto norm = [&](const char* name) {
      return loader_.rms_norm(prefix + name, hidden_, gemma4_tower_epsilon(tower_));
    };
    return {.attention_norm = norm("input_layernorm"),
            .query_key_value = matrices(
                {{attention + "q_proj", heads_.query_width(), false, paired_order(heads_.heads, heads_.head_dim)},
                 {attention + "k_proj", heads_.key_width(), false, paired_order(heads_.kv_heads, heads_.head_dim)},
                 {attention + "v_proj", heads_.key_width()}},
                hidden_),
            .core = {.state = {.heads = heads_},
                     .query_norm = head_norm(attention + "q_norm"),
                     .key_norm = head_norm(attention + "k_norm"),
                     .value_norm = NormOp{.epsilon = gemma4_tower_epsilon(tower_)}},
            .output_projection = matrices({{attention + "o_proj", hidden_}}, heads_.query_width()).front(),
            .mlp_norm = norm("pre_feedforward_layernorm"),
            .up = matrices({{prefix + "mlp.gate_proj", inner}, {prefix + "mlp.up_proj", inner}}, hidden_,
                           WeightLoader::Layout::kGated),
            .activation = read_activation(tower_, "hidden_activation", "gelu_pytorch_tanh"),
            .down = matrices({{prefix + "mlp.down_proj", hidden_}}, inner).front(),
            .attention_output_norm = norm("post_attention_layernorm"),
            .mlp_output_norm = norm("post_feedforward_layernorm")};
  }

 private:
  Norm head_norm(const std::string& module) {
    const HostTensor gains =
        select_rows(loader_.take(module + ".weight", {heads_.head_dim}), paired_order(1, heads_.head_dim));
    return {.weight = upload_vector(loader_.device(), gains.to_floats()), .epsilon = gemma4_tower_epsilon(tower_)};
  }

  ClippedLinear::Limits limits_of(const std::string& stem) {
    const auto limit = [&](const char* end) { return loader_.take(stem + end, {}).to_floats().front(); };
    return {limit("_min"), limit("_max")};
  }

  // Only those without limits can be fused.
  std::vector<ClippedLinear> matrices(std::vector<Module> modules, int inputs,
                                      WeightLoader::Layout layout = WeightLoader::Layout::kPlain) {
    std::vector<ClippedLinear> clipped;
    for (Module& module : modules) {
      const std::string stem = std::exchange(module.name, module.name + ".linear");
      if (!tower_.is_set("use_clipped_linears")) continue;
      clipped.push_back(
          {loader_.linear({module}, inputs), {{limits_of(stem + ".input"), limits_of(stem + ".output")}}});
    }
    return clipped.empty() ? std::vector{ClippedLinear{loader_.linear(modules, inputs, layout)}} : clipped;
  }

  const Settings& tower_;
  WeightLoader& loader_;
  int hidden_;
  HeadShape heads_;
};

Connector gemma4_embedder(const Settings& tower, int inputs, int text_width, WeightLoader& loader) {
  return {.token_norm = Norm{.epsilon = gemma4_tower_epsilon(tower)},
          .first = loader.linear({{"model.embed_vision.embedding_projection", text_width}}, inputs)};
}

}  // namespace

TowerParts gemma4_tower(const VisionConfig& vision, int text_width, WeightLoader& loader) {
  const Settings& tower = vision.tower;
  const std::string root = "model.vision_tower.";
  const int hidden = tower.size("hidden_size");
  TowerParts parts{
      .embedding = {.projection = loader.linear({{root + "patch_embedder.input_proj", hidden}}, vision.patch_bytes()),
                    .table = flattened(loader, root + "patch_embedder.position_embedding_table",
                                       {2, tower.size("position_embedding_size"), hidden}, 2),
                    .positions = PatchEmbedding::Positions::kByAxis},
      .connector = gemma4_embedder(tower, hidden, text_width, loader),
      .frequencies = axial_frequencies(tower, tower.size("head_dim"), 100),
      .turns_by_column_first = true};
  Gemma4TowerLayers layers(tower, loader);
  for (int index = 0; index < tower.size("num_hidden_layers"); ++index)
    parts.layers.push_back(layers.make(fmt::format("{}encoder.layers.{}.", root, index)));

  std::vector<float> scales(hidden, std::sqrt(static_cast<float>(hidden)) / static_cast<float>(vision.token_patches()));
  if (tower.is_set("standardize")) {
    std::vector<float> shifts = loader.take(root + "std_bias", {hidden}).to_floats();
    for (int i = 0; const float scale : loader.take(root + "std_scale", {hidden}).to_floats()) {
      scales[i] *= scale;
      shifts[i++] *= -scale;
    }
    parts.connector.shifts = upload_vector(loader.device(), shifts);
  }
  parts.connector.scales = upload_vector(loader.device(), scales);
  return parts;
}

TowerParts gemma4_unified_tower(const VisionConfig& vision, int text_width, WeightLoader& loader) {
  constexpr float kEpsilon = 1e-5F;
  const std::string root = "model.vision_embedder.";
  // As Transformers names them once they are loaded.
  loader.add_alias(root, "model.embed_vision.");
  loader.add_alias("model.embed_vision.", "model.embed_vision.multimodal_embedder.");
  const int hidden = vision.tower.size("mm_embed_dim");
  return {.embedding = {.projection = loader.linear({{root + "patch_dense", hidden, true}}, vision.patch_bytes()),
                        .table = flattened(loader, root + "pos_embedding",
                                           {vision.tower.size("mm_posemb_size"), 2, hidden}, 2),
                        .positions = PatchEmbedding::Positions::kByAxisInTurns,
                        .pixel_norm = loader.layer_norm(root + "patch_ln1", vision.patch_bytes(), kEpsilon),
                        .projection_norm = loader.layer_norm(root + "patch_ln2", hidden, kEpsilon),
                        .output_norm = loader.layer_norm(root + "pos_norm", hidden, kEpsilon)},
          .connector = gemma4_embedder(vision.tower, hidden, text_width, loader)};
}

}  // namespace outrider
