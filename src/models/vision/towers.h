#pragma once

#include "models/vision/tower.h"
#include "models/weights/weight_loader.h"

namespace outrider {

// Declares a tower's weights, for a text model of this width and depth. They are not quantized, unless they come so.
std::unique_ptr<Tower> declare_tower(const TowerSpec& spec, int text_width, int text_layers, WeightLoader& loader);

// One for each kind.
TowerParts gemma3_tower(const VisionConfig& vision, int text_width, WeightLoader& loader);
TowerParts idefics3_tower(const VisionConfig& vision, int text_width, WeightLoader& loader);
TowerParts gemma4_tower(const VisionConfig& vision, int text_width, WeightLoader& loader);
TowerParts gemma4_unified_tower(const VisionConfig& vision, int text_width, WeightLoader& loader);
TowerParts qwen_tower(const VisionConfig& vision, int text_width, WeightLoader& loader);

// What they share.

// A tensor of any shape as a matrix, whose rows are its first `row_dimensions`.
Linear flattened(WeightLoader& loader, const std::string& name, const std::vector<std::int64_t>& shape,
                 int row_dimensions, const std::string& bias = {});
// Of a tower whose heads divide its width.
PagedAttention plain_tower_attention(const Settings& tower, std::string_view heads_key);
// For each axis.
std::vector<float> axial_frequencies(const Settings& tower, int head_dim, double default_theta);

}  // namespace outrider
