#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "cache/offload_store.h"
#include "cache/paging.h"
#include "engine/images/image_processor.h"
#include "engine/loading/placement_plan.h"
#include "engine/pooling/pooling_config.h"
#include "lora/residency.h"
#include "outrider/engine.h"
#include "runner/executor.h"
#include "sampling/vocabulary.h"
#include "speculation/speculator.h"

namespace outrider {

// One copy of the model, which works by itself.
struct Replica {
  Worker& worker() const { return executor->worker(); }

  int index = 0;
  std::unique_ptr<Executor> executor;
  std::unique_ptr<Speculator> speculator;  // Each of these is null without its feature.
  std::unique_ptr<Residency> adapters;
  std::uint64_t weights_stamp = 0;
  std::atomic<bool> is_asleep = false;  // The model is then only declared.
};

using Executors = std::vector<std::unique_ptr<Executor>>;

// Everything that is read and allocated at start. All replicas follow one plan, so that they give the same replies.
struct LoadedModel {
  enum class Stage : std::uint8_t {
    kPlanned,  // Checked and sized. Weights that are not on this machine are taken to be as their config says.
    kLoaded,
  };

  // Makes every check that it can before the slow parts: downloading the weights, and then reading them.
  LoadedModel(const EngineOptions& options, Executors executors, Stage last_stage = Stage::kLoaded);
  LoadedModel(const EngineOptions& options, std::unique_ptr<Executor> ranks, Stage last_stage = Stage::kLoaded);

  // The draft that `options` name. A plan downloads no weights for it.
  std::optional<DraftSpec> locate_draft(EngineOptions options) const;
  Replica& first() const { return *replicas.front(); }
  Worker& worker() const { return first().worker(); }
  // Calls `work` for all replicas at once, and throws the first thing that it throws.
  void for_each_replica(const std::function<void(Replica&)>& work) const;
  // What users count as one block, a position of every layer, is one of the pool's for each group.
  int pool_blocks() const { return info.cache_blocks * paging.groups(); }

  const Stage stage;
  const std::vector<std::unique_ptr<Replica>> replicas;
  const bool overlaps_steps;     // Whether a step is launched before the last is committed.
  EngineOptions served_options;  // Those given, less what this kind of model cannot use.
  std::optional<PoolingConfig> pooling;
  std::filesystem::path text_folder;
  std::shared_ptr<const Tokenizer> tokenizer;
  std::shared_ptr<const ChatTemplate> chat_template;
  std::optional<Vocabulary> vocabulary;
  Settings model_config;
  std::optional<QuantizationScheme> model_scheme;
  int requested_length = 0;                      // Before it was fitted to the cache.
  std::shared_ptr<const ImageProcessor> images;  // Each of these is null without its feature.
  std::unique_ptr<OffloadStore> offload_store;
  Paging paging;
  RunnerLimits limits;
  EngineInfo info;

 private:
  // Whether an estimate counts a draft head, which may turn out to share most of its matrices with the model.
  enum class Heads : std::uint8_t { kCounted, kLeftOut };

  std::optional<PoolerSpec> pooler() const { return pooling ? std::optional(pooling->pooler) : std::nullopt; }
  Hardware measure_hardware(const EngineOptions& options) const;
  void plan_model(const EngineOptions& options);
  void plan_text(const ModelSource& source, const EngineOptions& options);
  void declare(const ModelSpec& spec, const ModelSource& source, const std::filesystem::path& configs);
  // Returns whether it has declared the model, with its vision tower.
  bool declare_with_images(ModelSpec spec, const ModelSource& source, const std::filesystem::path& configs);
  // The rows of an image that a step may have beyond its budget.
  int unsplit_rows() const { return tower_ && tower_->vision.sees_ahead ? tower_->lanes.front() : 0; }
  bool fetch_weights(const ModelSource& source, const EngineOptions& options) const;
  std::optional<DraftSpec> choose_native_head(const EngineOptions& options) const;
  void plan_draft(const EngineOptions& options);
  void plan_memory(const EngineOptions& options);
  void load();

  // The needs with any options. It downloads nothing: without `tensors`, the weights are as the config says.
  MemoryNeeds estimate_needs(const EngineOptions& options, const std::optional<TensorMap>& tensors,
                             Heads heads = Heads::kCounted) const;
  void check_before_download(const EngineOptions& options, const std::optional<TensorMap>& tensors) const;
  RunnerLimits limits_for(const EngineOptions& options) const;
  MemoryNeeds needs_of(const EngineOptions& options, Model& declared, const WeightLoader& loader,
                       const DeclaredProposer& draft) const;

  bool uses_host_memory_ = worker().device().memory().is_host;
  Hardware hardware_;  // As last measured.
  // Of a quantized GGUF model that is yet to be downloaded, whose header says more than its config.
  std::optional<std::int64_t> gguf_bytes_;
  std::optional<TowerSpec> tower_;
};

}  // namespace outrider
