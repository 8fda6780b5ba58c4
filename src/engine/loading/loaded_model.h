#pragma once

#include <memory>
#include <optional>

#include "cache/paging.h"
#include "engine/loading/cache_size.h"
#include "lora/residency.h"
#include "models/model.h"
#include "outrider/engine.h"
#include "sampling/vocabulary.h"
#include "speculation/load_proposer.h"
#include "speculation/speculator.h"

namespace outrider {

// Everything that is read and allocated at start.
struct LoadedModel {
  enum class Stage : std::uint8_t {
    kPlanned,  // Checked and sized. Weights that are not on this machine are taken to be as their config says.
    kLoaded,
  };

  // Makes every check that it can before the slow parts: downloading the weights, and then reading them.
  LoadedModel(const EngineOptions& options, std::unique_ptr<Device> chosen_device, Stage last_stage = Stage::kLoaded);

  // The proposer that `options` name, checked against this model.
  DeclaredProposer declare_draft(EngineOptions options) const;
  // What users count as one block, a position of every layer, is one of the pool's for each group.
  int pool_blocks() const { return info.cache_blocks * paging.groups(); }

  const Stage stage;
  std::unique_ptr<Device> device;
  Device& draft_device;  // The same, or its first rank.
  std::filesystem::path text_folder;
  std::shared_ptr<const Tokenizer> tokenizer;
  std::shared_ptr<const ChatTemplate> chat_template;
  std::optional<Vocabulary> vocabulary;
  Settings model_config;
  std::optional<QuantizationScheme> model_scheme;
  int requested_length = 0;  // Before it was fitted to the cache.
  std::optional<WeightLoader> weights;
  std::optional<Model> model;
  std::unique_ptr<WeightLoader> draft_weights;  // Each of these is null without its feature.
  std::unique_ptr<Speculator> speculator;
  std::unique_ptr<Residency> adapters;
  Paging paging;
  EngineInfo info;

 private:
  // Whether an estimate counts a draft head, which may turn out to share most of its matrices with the model.
  enum class Heads : std::uint8_t { kCounted, kLeftOut };

  void plan_model(const EngineOptions& options);
  void plan_text(const ModelSource& source, const EngineOptions& options);
  std::optional<TensorMap> open_tensors(const ModelSource& source, const EngineOptions& options) const;
  void plan_draft(const EngineOptions& options);
  void plan_memory(const EngineOptions& options);
  void load();

  // The needs with any options. It downloads nothing: without `tensors`, the weights are as the config says.
  MemoryNeeds estimate_needs(const EngineOptions& options, const std::optional<TensorMap>& tensors,
                             Heads heads = Heads::kCounted) const;
  void check_before_download(const EngineOptions& options, const std::optional<TensorMap>& tensors) const;
  MemoryNeeds needs_of(const EngineOptions& options, Model& declared, const WeightLoader& loader,
                       std::int64_t draft_bytes, std::int64_t draft_slot_bytes) const;

  bool uses_host_memory_ = device->memory().is_host;
  // Of a quantized GGUF model that is yet to be downloaded, whose header says more than its config.
  std::optional<std::int64_t> gguf_bytes_;
};

}  // namespace outrider
