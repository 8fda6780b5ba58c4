#pragma once

#include <filesystem>

#include "checkpoint/model_source.h"
#include "engine/images/image_processor.h"

namespace outrider {

// How a model reads images, with the options applied.
struct ServedImages {
  TowerSpec tower;
  std::shared_ptr<const ImageProcessor> processor;
};

// The projector of a GGUF model, which is downloaded if need be. Empty if none is to be served.
std::filesystem::path fetch_mmproj(const ModelSource& source, const ImageOptions& options);

// `configs` is the folder of the model's config.json, or its GGUF file, and `mmproj` that file's projector, if it has
// one. Empty for a model that reads none. Throws Error if it should, but cannot.
std::optional<ServedImages> plan_images(const std::filesystem::path& configs, const std::filesystem::path& mmproj,
                                        const Settings& text_config, const Tokenizer& tokenizer, int max_model_len,
                                        const EngineOptions& options, bool is_host);

}  // namespace outrider
