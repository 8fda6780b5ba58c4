#pragma once

#include <string>
#include <string_view>

#include "base/settings.h"
#include "models/model.h"
#include "models/weights/weight_loader.h"

namespace outrider {

struct Family {
  using Build = ModelParts(const Settings& config, WeightLoader& loader, int max_model_len);
  // The decoder layer of multi-token prediction, from the tensors under `prefix`.
  using BuildMtp = LayerStack(const Settings& config, WeightLoader& loader, const std::string& prefix,
                              int max_model_len);

  std::string_view architecture;
  std::string_view model_type;
  Build* build;
  bool slides = false;  // Whether its `sliding_window` counts without `use_sliding_window`.
  // Transformers' values for the keys that a config.json leaves out, as JSON, where the shared code has others.
  std::string_view defaults = "{}";
  BuildMtp* build_mtp = nullptr;
};

// Throws Error, listing the families, if the config is of none.
const Family& find_family(const Settings& config);

// With the family's defaults, and a multimodal model's `text_config`, among its own keys. Any other is left as it is.
Settings complete_config(const Settings& config);

// How many positions the model's sliding layers see. Zero if its config has no window.
int attention_window(const Settings& config);

// Declares the model's weights to the loader, which has yet to load them.
Model declare_model(const Settings& config, WeightLoader& loader, int max_model_len);

Family::Build build_llama, build_mistral, build_qwen2, build_qwen3, build_gpt2, build_gemma2, build_gemma3, build_phi3,
    build_gpt_neox, build_mixtral, build_qwen3_moe, build_gpt_oss, build_deepseek;
Family::BuildMtp build_deepseek_mtp;

}  // namespace outrider
