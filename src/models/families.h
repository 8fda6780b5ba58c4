#pragma once

#include <string_view>

#include "base/settings.h"
#include "models/model.h"
#include "models/weight_loader.h"

namespace outrider {

struct Family {
  using Build = ModelParts(const Settings& config, WeightLoader& loader, int max_model_len);

  std::string_view architecture;
  std::string_view model_type;
  Build* build;
};

// Throws Error, listing the families, if the config is of none.
const Family& find_family(const Settings& config);

// Declares the model's weights to the loader, which has yet to load them.
Model declare_model(const Settings& config, WeightLoader& loader, int max_model_len);

Family::Build build_llama, build_mistral, build_qwen2, build_qwen3, build_gpt2;

}  // namespace outrider
