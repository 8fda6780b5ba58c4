#pragma once

#include <filesystem>

#include "base/settings.h"
#include "engine/pooling/pooling_config.h"
#include "outrider/options.h"

namespace outrider {

// config.json as the options amend it.
struct ServedConfig {
  Settings settings;
  int max_model_len = 0;  // As asked for, or else the model's own. The cache may yet shorten it.
  std::optional<PoolingConfig> pooling;
};

ServedConfig read_served_config(const std::filesystem::path& folder, const EngineOptions& options);

}  // namespace outrider
