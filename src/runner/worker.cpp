#include "runner/worker.h"

#include <utility>

#include "base/error.h"
#include "checkpoint/gguf/projector_file.h"
#include "checkpoint/quantized/gather.h"
#include "lora/build_adaptation.h"
#include "models/families.h"

namespace outrider {

Worker::Worker(std::unique_ptr<Device> device, Link* link, bool shares_memory)
    : device_(std::move(device)),
      rank_(link != nullptr ? std::make_unique<Rank>(*device_, *link, shares_memory)
                            : std::make_unique<Rank>(*device_)),
      alone_(*device_) {}

Rank* Worker::rank_for(const DraftSpec& spec) {
  if (!spec.is_on_first_rank || rank_->count() == 1) return rank_.get();
  return rank_->index() == 0 ? &alone_ : nullptr;
}

void Worker::declare_model(const ModelSpec& spec) {
  spec_ = spec;
  scheme_ = read_quantization_scheme(spec.scheme_config, spec.path);
  std::optional<TensorMap> tensors;
  if (spec.has_weights) tensors = open_weights(spec.path, spec.format);
  if (scheme_ && tensors) gather_quantized_modules(*scheme_, spec.name, *tensors);
  if (spec.pooler && tensors) add_dense_tensors(*spec.pooler, spec.path, *tensors);
  if (spec.tower && !spec.tower->mmproj.empty() && tensors)
    tensors->merge(gguf::ProjectorFile(spec.tower->mmproj).tensors());
  model_.reset();
  weights_.emplace(*rank_, std::move(tensors), spec.precision, spec.name);
  model_ = outrider::declare_model(spec.config, *weights_, spec.max_model_len, spec.pooler, spec.tower);
  model_->cache().group_by_window(spec.max_model_len);
}

DeclaredProposer Worker::declare(const DraftSpec& spec, const Tokenizer* tokenizer) {
  Rank* rank = rank_for(spec);
  if (rank == nullptr) return {};
  return declare_proposer(spec, {model(), tokenizer, spec_.max_model_len, spec_.config, scheme_}, weights(), *rank);
}

void Worker::declare_draft(const DraftSpec& spec, const Tokenizer* tokenizer) { draft_ = declare(spec, tokenizer); }

DeclaredAdapter Worker::declare_adapter(const AdapterSpec& spec, const Tokenizer* tokenizer) {
  DeclaredAdapter adapter{open_adapter_files(spec.path, spec.name, weights(), spec.limits)};
  if (spec.draft) adapter.draft = declare(*spec.draft, tokenizer);
  const WeightLoader* draft = (spec.draft ? adapter.draft : draft_).weights.get();
  if (draft != nullptr && !spec.draft_adapter_path.empty())
    adapter.draft_files = open_adapter_files(spec.draft_adapter_path, spec.draft_adapter_name, *draft, {});
  return adapter;
}

void Worker::load(const RunnerLimits& limits, int blocks) {
  limits_ = limits;
  weights_.value().load(*device_);
  if (draft_.weights) draft_.weights->load(*device_);
  runner_.emplace(model(), draft_.proposer, limits).allocate(blocks);
}

// A loader of its own gives it memory of its own, which is freed with it.
std::int64_t Worker::load_adapter(AdapterId id, DeclaredAdapter adapter) {
  const std::unique_ptr<Device> loader = device_->make_loader();
  RankAdapter loaded{.model = build_adaptation(adapter.files, *rank_, *loader), .proposer = adapter.draft.proposer};
  std::int64_t bytes = loaded.model->bytes;
  if (loaded.proposer) {
    adapter.draft.weights->load(*loader);
    BufferPlan buffers(*loader, limits_.dtype, true);
    loaded.proposer->plan_buffers(buffers, runner().draft_limits());
    buffers.allocate_buffers();
    bytes += buffers.buffer_bytes();
    loaded.proposer->allocate_cache(limits_.draft_blocks, limits_.block_size);
  }
  if (adapter.draft_files) {
    const DeclaredProposer& draft = loaded.proposer ? adapter.draft : draft_;
    loaded.draft = build_adaptation(*adapter.draft_files, draft.weights->rank(), *loader);
    bytes += loaded.draft->bytes;
  }
  runner().add_adapter(id, std::move(loaded));
  return bytes;
}

}  // namespace outrider
