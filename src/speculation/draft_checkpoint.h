#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/settings.h"
#include "checkpoint/weight_files.h"
#include "models/model.h"
#include "models/weights/weight_loader.h"
#include "outrider/tokenizer.h"

namespace outrider {

// How many tokens a draft is to guess at once, if it can.
struct BlockRequest {
  std::optional<int> guesses;  // As asked for.
  int most_guesses = 0;
  bool is_required = false;
};

// The model that a proposer drafts for.
struct DraftTarget {
  const Model& model;
  const Tokenizer* tokenizer;  // Null on ranks that leave it to the first to compare tokenizers.
  int max_model_len;
  const Settings& config;
  const std::optional<QuantizationScheme>& scheme;
  BlockRequest block;
};

// The files of a draft model or head.
struct DraftCheckpoint {
  std::string name;
  std::filesystem::path folder;
  Settings config;
  std::optional<QuantizationScheme> scheme;
  std::optional<TensorMap> tensors;  // Empty when weights are made up.
};

// Gemma 4's heads have checkpoints of their own.
bool is_assistant(const Settings& config);

// From the config and the tensors' names: draft_model, medusa, mlp_speculator, eagle, eagle3, mtp, dflash or dspark.
// The requested method only decides where the files allow two.
std::string detect_method(const DraftCheckpoint& checkpoint, const Settings& target, std::string_view requested);

// Renames the tensors of each published layout to those that the method's proposer asks for.
void normalize_names(std::string_view method, DraftCheckpoint& checkpoint);

// Throws Error unless the size that a head was made for, such as its "vocabulary", is the target's.
void check_fits(const WeightLoader& loader, std::string_view what, std::int64_t own, int wanted);

// Throws Error if the checkpoint has a tokenizer that numbers tokens differently.
void check_same_tokenizer(const DraftCheckpoint& checkpoint, const Tokenizer& target);

}  // namespace outrider
