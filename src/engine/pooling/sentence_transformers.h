#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "engine/pooling/pooling_config.h"

// The files that sentence-transformers saves beside a model.
namespace outrider {

struct Modules {
  bool has_pooling = false;
  bool is_cross_encoder = false;
  std::optional<std::string> activation;  // A cross-encoder's, as the name of a class.
};

bool has_modules(const std::filesystem::path& folder);
// Also amends `config` with all that they say. Throws Error for a module or setting that cannot be followed.
Modules read_modules(const std::filesystem::path& folder, PoolingConfig& config);

}  // namespace outrider
