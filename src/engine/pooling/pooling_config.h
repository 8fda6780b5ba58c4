#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/settings.h"
#include "models/pooler.h"
#include "outrider/options.h"
#include "outrider/pooling.h"
#include "outrider/tokenizer.h"

namespace outrider {

// How a model that embeds or classifies is served, from its files and the options.
struct PoolingConfig {
  enum class Type : std::uint8_t { kFirst, kMean, kLast };
  enum class Function : std::uint8_t { kIdentity, kNormalize, kSigmoid, kSoftmax };

  PoolingInfo info;
  PoolerSpec pooler;
  Type type = Type::kLast;
  Function activation = Function::kNormalize;
  bool uses_activation = true;  // These two are for requests that do not say.
  std::optional<int> dimensions;
  std::vector<int> allowed_dimensions;    // Empty is any.
  std::vector<std::string> token_pieces;  // Of the pooler's tokens, until those are known.
  bool subtracts = false;                 // Whether the one logit is the second token's less the first's.
  std::optional<int> trained_length;
  bool is_encoder = false;
};

// For a class such as Qwen3Model or BertForSequenceClassification, a patch that names its family's instead.
Settings family_of_headless(const Settings& config);

// Empty for a model that generates. `config` is complete, and `classes` are its architectures as they were stored.
std::optional<PoolingConfig> read_pooling_config(const std::filesystem::path& folder, const Settings& config,
                                                 const std::vector<std::string>& classes,
                                                 const PoolingOptions& options);

void find_pooler_tokens(const Tokenizer& tokenizer, PoolingConfig& config);

// Without what such a model cannot use. Throws Error if they name a draft.
EngineOptions options_for_pooling(EngineOptions options, const PoolingConfig& config);

}  // namespace outrider
