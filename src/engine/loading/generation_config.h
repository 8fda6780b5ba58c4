#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "base/settings.h"
#include "outrider/options.h"
#include "outrider/request.h"

namespace outrider {

// What generation_config.json and its overrides say.
struct GenerationConfig {
  std::vector<TokenId> eos_ids;
  SamplingParams defaults;
  std::optional<int> max_tokens_cap;
};

GenerationConfig read_generation_config(const std::filesystem::path& folder, const Settings& model_config,
                                        const EngineOptions& options);

}  // namespace outrider
