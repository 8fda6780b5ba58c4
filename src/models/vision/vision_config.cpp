#include "models/vision/vision_config.h"

#include <cmath>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "models/layers/rope_settings.h"

namespace outrider {
namespace {

using Kind = VisionConfig::Kind;

constexpr int kLargestTokenSide = 512;

constexpr std::string_view kSiglipDefaults = R"({
  "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12, "image_size": 224,
  "patch_size": 16})";
constexpr std::string_view kIdefics3Defaults = R"({
  "hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16,
  "image_size": 224, "patch_size": 32})";
constexpr std::string_view kGemma4VisionDefaults = R"({
  "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16, "num_attention_heads": 12,
  "num_key_value_heads": 12, "head_dim": 64, "pooling_kernel_size": 3, "patch_size": 16,
  "position_embedding_size": 10240, "mm_embed_dim": 3840, "mm_posemb_size": 1120})";
constexpr std::string_view kQwenVisionDefaults = R"({
  "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "patch_size": 16,
  "spatial_merge_size": 2, "temporal_patch_size": 2, "num_position_embeddings": 2304,
  "deepstack_visual_indexes": [8, 16, 24]})";

VisionConfig with_tower_defaults(Kind kind, const Settings& outer, std::string_view defaults) {
  const Settings tower(Settings::parse(defaults, "").patched(outer.child("vision_config").value()).json(),
                       outer.origin());
  return {.kind = kind, .outer = outer, .tower = tower, .patch = tower.size("patch_size")};
}

VisionConfig read_gemma3_vision(const Settings& outer) {
  VisionConfig vision = with_tower_defaults(Kind::kGemma3, outer, kSiglipDefaults);
  const auto side = static_cast<int>(std::sqrt(outer.size("mm_tokens_per_image", 256)));
  vision.merge = vision.tower.size("image_size") / vision.patch / side;
  vision.sees_ahead = true;
  return vision;
}

VisionConfig read_gemma4_vision(Kind kind, const Settings& outer, const Settings& text) {
  VisionConfig vision = with_tower_defaults(kind, outer, kGemma4VisionDefaults);
  vision.merge = std::min(vision.tower.size("pooling_kernel_size"), kLargestTokenSide);
  if (kind == Kind::kGemma4Unified)
    vision.patch = std::min(vision.patch, kLargestTokenSide + 1) * std::exchange(vision.merge, 1);
  vision.sees_ahead = text.text("use_bidirectional_attention") == "vision";
  return vision;
}

VisionConfig read_qwen_vision(const Settings& outer, const Settings& text, bool is_qwen35) {
  VisionConfig vision = with_tower_defaults(Kind::kQwen3Vl, outer, kQwenVisionDefaults);
  if (is_qwen35) vision.tower = vision.tower.patched(Settings::parse(R"({"deepstack_visual_indexes": []})", ""));
  vision.merge = vision.tower.size("spatial_merge_size");
  // A GGUF file has a fourth, which is empty.
  vision.rope_sections =
      (text.has("mrope_section") ? text : read_rope_settings(text).parameters).integers("mrope_section");
  if (vision.rope_sections.empty())
    vision.rope_sections = is_qwen35 ? std::vector{11, 11, 10} : std::vector{24, 20, 20};
  if (vision.rope_sections.size() < 3) fail("mrope_section in {} must have three numbers", outer.origin());
  return vision;
}

std::optional<VisionConfig> read_by_type(const std::string& type, const Settings& outer, const Settings& text) {
  if (type == "gemma3") return read_gemma3_vision(outer);
  if (type == "gemma4") return read_gemma4_vision(Kind::kGemma4, outer, text);
  if (type == "gemma4_unified") return read_gemma4_vision(Kind::kGemma4Unified, outer, text);
  if (type.starts_with("qwen3_vl") || type.starts_with("qwen3_5"))
    return read_qwen_vision(outer, text, type.starts_with("qwen3_5"));
  if (type != "idefics3" && type != "smolvlm") return {};
  VisionConfig vision = with_tower_defaults(Kind::kIdefics3, outer, kIdefics3Defaults);
  vision.merge = outer.size("scale_factor", 2);
  return vision;
}

}  // namespace

std::optional<VisionConfig> read_vision_config(const Settings& outer, const Settings& text) {
  if (!outer.has("vision_config")) return {};
  std::optional<VisionConfig> vision = read_by_type(outer.text("model_type").value_or(""), outer, text);
  if (vision && (vision->merge < 1 || std::int64_t{vision->patch} * vision->merge > kLargestTokenSide))
    fail("the patches that {} describes do not make tokens of 1 to {} pixels a side", outer.origin(),
         kLargestTokenSide);
  return vision;
}

}  // namespace outrider
