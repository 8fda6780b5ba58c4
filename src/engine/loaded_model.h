#pragma once

#include <memory>
#include <optional>

#include "lora/residency.h"
#include "models/model.h"
#include "outrider/engine.h"
#include "sampling/vocabulary.h"
#include "speculation/draft_checkpoint.h"
#include "speculation/speculator.h"

namespace outrider {

// Everything that is read and allocated at start.
struct LoadedModel {
  // Makes every check that it can before the slow parts: downloading the weights, and then reading them.
  LoadedModel(const EngineOptions& options, std::unique_ptr<Device> chosen_device);

  DraftTarget draft_target() const { return {*model, *tokenizer, requested_length}; }

  std::unique_ptr<Device> device;
  std::filesystem::path text_folder;
  std::shared_ptr<const Tokenizer> tokenizer;
  std::shared_ptr<const ChatTemplate> chat_template;
  std::optional<Vocabulary> vocabulary;
  int requested_length = 0;  // Before it was fitted to the cache.
  std::optional<WeightLoader> weights;
  std::optional<Model> model;
  std::unique_ptr<WeightLoader> draft_weights;  // Each of these is null without its feature.
  std::unique_ptr<Speculator> speculator;
  std::unique_ptr<Residency> adapters;
  EngineInfo info;
};

// Throws Error for a value that no model could run with.
void validate_options(const EngineOptions& options);

int choose_threads(const EngineOptions& options);
DeviceOptions device_options(const EngineOptions& options);

}  // namespace outrider
