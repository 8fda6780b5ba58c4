#pragma once

#include <memory>
#include <optional>
#include <string>

#include "lora/adapter_files.h"
#include "parallel/processes.h"
#include "parallel/subgroup.h"
#include "runner/model_runner.h"
#include "speculation/load_proposer.h"

namespace outrider {

// A model, with every choice about it made.
struct ModelSpec {
  std::string name;
  std::string path;
  bool has_weights = true;  // Otherwise they are made up.
  WeightFormat format = WeightFormat::kAuto;
  Settings config;
  Settings scheme_config;  // The one that says how the files are quantized.
  Precision precision;
  int max_model_len = 0;
  std::optional<PoolerSpec> pooler;
  std::optional<TowerSpec> tower;
};

struct AdapterSpec {
  std::string name;
  std::string path;
  AdapterLimits limits;
  std::optional<DraftSpec> draft;  // Its own.
  // Of an adapter for the draft that its requests use, or empty.
  std::string draft_adapter_name;
  std::string draft_adapter_path;
};

// Checked against the model. Only headers have been read.
struct DeclaredAdapter {
  AdapterFiles files;
  DeclaredProposer draft;
  std::optional<AdapterFiles> draft_files;
};

// What a rank keeps for a block and for a recurrent state.
struct CacheFormat {
  std::string kernels;  // That compute them.
  std::size_t block_bytes = 0;
  std::size_t state_bytes = 0;

  std::size_t bytes_of(CacheItem item) const { return item.is_state ? state_bytes : block_bytes; }
};

// One rank: its device, its shard of the model and of the adapters, and its runner. Each reads the files for itself.
class Worker {
 public:
  // It takes the member's device. The link for steps, if there is one, must outlast it.
  explicit Worker(parallel::Member& member, const parallel::Layout& layout = {}, bool shares_memory = true);

  // Null unless there are several stages.
  Pipeline* pipeline() { return pipeline_ ? &*pipeline_ : nullptr; }
  int stage() const { return pipeline_ ? pipeline_->stage() : 0; }
  Device& device() const { return *device_; }
  Rank& rank() { return *rank_; }
  // The one that a draft is on. Null if this rank has no part in it.
  Rank* rank_for(const DraftSpec& spec);

  // These check all names and shapes, and read nothing large. Only one rank need be given the `tokenizer`.
  void declare_model(const ModelSpec& spec);
  void declare_draft(const DraftSpec& spec, const Tokenizer* tokenizer);
  // The bytes that these would take. It keeps neither.
  std::int64_t check(const ModelSpec& spec, const std::optional<DraftSpec>& draft);
  // A draft that it does not keep.
  DeclaredProposer declare(const DraftSpec& spec, const Tokenizer* tokenizer);
  DeclaredAdapter declare_adapter(const AdapterSpec& spec, const Tokenizer* tokenizer);

  const ModelSpec& spec() const { return source_.spec; }
  const std::optional<DraftSpec>& draft_spec() const { return source_.draft; }
  Model& model() { return model_.value(); }
  const WeightLoader& weights() const { return weights_.value(); }
  const DeclaredProposer& draft() const { return draft_; }

  void load(const RunnerLimits& limits, int blocks);
  // Frees the weights, the cache, the buffers and the adapters, and leaves nothing declared.
  void unload();
  // Declares what was last unloaded. The model's files are still open, so they may have been removed.
  void restore();
  ModelRunner& runner() { return runner_.value(); }
  // As in ModelRunner, but also while nothing is loaded.
  void relay(Handover& handover) {
    if (runner_) runner_->relay(handover);
  }
  // Waits for its device, and in the first stage for those of the others.
  void synchronize();
  void remove_adapter(AdapterId id);
  CacheFormat cache_format();
  // One thread may do these beside steps that use other items.
  void read_cache(CacheItem item, std::byte* target);
  void write_cache(CacheItem item, const std::byte* source);
  // It may run beside steps. Returns the bytes that it took.
  std::int64_t load_adapter(AdapterId id, DeclaredAdapter adapter);

 private:
  struct Source {
    ModelSpec spec;
    std::optional<QuantizationScheme> scheme;
    std::optional<TensorMap> tensors;
    std::optional<DraftSpec> draft;
  };

  static Source open(const ModelSpec& spec);
  static Model declare_on(WeightLoader& weights, const ModelSpec& spec);
  void declare(Source source);
  void free();
  Device& copier();

  std::unique_ptr<Device> device_;
  std::optional<parallel::Subgroup> stage_ranks_;
  std::optional<Pipeline> pipeline_;
  std::unique_ptr<Rank> rank_;
  Rank alone_;
  Source source_;
  std::optional<WeightLoader> weights_;
  std::optional<Model> model_;
  DeclaredProposer draft_;
  Source unloaded_;
  RunnerLimits limits_;
  std::optional<ModelRunner> runner_;
  std::unique_ptr<Device> copier_;
};

}  // namespace outrider
