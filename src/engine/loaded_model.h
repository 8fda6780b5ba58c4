#pragma once

#include <memory>
#include <optional>

#include "models/model.h"
#include "outrider/engine.h"
#include "sampling/vocabulary.h"
#include "speculation/speculator.h"

namespace outrider {

// Everything that is read and allocated at start.
struct LoadedModel {
  // Makes every check that it can before the slow parts: downloading the weights, and then reading them.
  LoadedModel(const EngineOptions& options, std::unique_ptr<Device> chosen_device);

  std::unique_ptr<Device> device;
  std::unique_ptr<const Tokenizer> tokenizer;
  std::optional<ChatTemplate> chat_template;
  std::optional<Vocabulary> vocabulary;
  std::optional<Model> model;
  std::unique_ptr<Speculator> speculator;  // Null without speculation.
  EngineInfo info;
};

// Throws Error for a value that no model could run with.
void validate_options(const EngineOptions& options);

int choose_threads(const EngineOptions& options);
DeviceOptions device_options(const EngineOptions& options);

}  // namespace outrider
