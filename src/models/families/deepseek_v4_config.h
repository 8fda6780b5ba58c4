#pragma once

#include <cstdint>
#include <string>

#include "base/settings.h"
#include "models/layers/rope_settings.h"

// DeepSeek-V4's config and names, which its authors spell in one way and Transformers in another.
namespace outrider::deepseek_v4 {

struct LayerKind {
  int ratio = 0;  // Of the pooled keys. Zero is none.
  bool is_indexed = false;
  bool is_hashed = false;  // Whether a token's id chooses its experts.
};

LayerKind kind_of_layer(const Settings& config, int index);

// Layers with pooled keys have the second, and the others the first.
RopeSettings main_rope(const Settings& config);
RopeSettings compress_rope(const Settings& config);

// What Transformers calls a tensor, and so PEFT its module.
std::string name_in_transformers(std::string name);

}  // namespace outrider::deepseek_v4
