#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/settings.h"

namespace outrider {

// What a multimodal checkpoint's config.json says of its images.
struct VisionConfig {
  enum class Kind : std::uint8_t { kGemma3, kGemma4, kGemma4Unified, kIdefics3, kQwen3Vl };

  Kind kind = Kind::kGemma3;
  Settings outer;
  Settings tower;  // Its `vision_config`, with the defaults of Transformers.
  int patch = 0;   // The side of a patch, in pixels.
  int merge = 0;   // The side of the square of patches that become one token.
  // Whether an image's tokens see each other in the text model, which must then compute them in one step.
  bool sees_ahead = false;
  std::vector<int> rope_sections;  // Of M-RoPE. Empty if positions simply count on through an image.

  int token_side() const { return patch * merge; }
  int token_patches() const { return merge * merge; }
  int patch_bytes() const { return 3 * patch * patch; }
};

// Empty for a model whose images are not supported. `text` is its text model's completed config.
std::optional<VisionConfig> read_vision_config(const Settings& outer, const Settings& text);

// A tower, with every choice about it made.
struct TowerSpec {
  VisionConfig vision;
  std::string mmproj;  // The file of its tensors, for a GGUF model.
  // A pixel's byte becomes byte * scale + shift, by channel.
  std::array<float, 3> scale{};
  std::array<float, 3> shift{};
  // A tile is encoded over several steps, in a lane that keeps its states meanwhile. These are the most tokens of a
  // tile in each, the largest first.
  std::vector<int> lanes;
  int slice_tokens = 0;          // The most that are computed at once.
  std::int64_t cache_bytes = 0;  // For its outputs. It is raised to hold the largest tile's.
};

}  // namespace outrider
