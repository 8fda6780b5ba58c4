#include "runner/worker.h"

#include <utility>

#include "base/error.h"
#include "checkpoint/gguf/projector_file.h"
#include "checkpoint/quantized/gather.h"
#include "lora/build_adaptation.h"
#include "models/families.h"

namespace outrider {

Worker::Worker(parallel::Member& member, const parallel::Layout& layout, bool shares_memory)
    : device_(std::move(member.device)), alone_(*device_) {
  if (!member.steps) {
    rank_ = std::make_unique<Rank>(*device_, member.options);
    return;
  }
  rank_ = std::make_unique<Rank>(*device_, stage_ranks_.emplace(*member.steps, layout.tensor), shares_memory,
                                 layout.divides_experts, member.options);
  if (layout.stages > 1) pipeline_.emplace(*member.steps, layout);
}

Rank* Worker::rank_for(const DraftSpec& spec) {
  if (stage() > 0) return nullptr;
  if (!spec.is_on_first_rank || rank_->count() == 1) return rank_.get();
  return rank_->index() == 0 ? &alone_ : nullptr;
}

Worker::Source Worker::open(const ModelSpec& spec) {
  Source source{spec, read_quantization_scheme(spec.scheme_config, spec.path)};
  if (!spec.has_weights) return source;
  TensorMap& tensors = source.tensors.emplace(open_weights(spec.path, spec.format));
  if (source.scheme) gather_quantized_modules(*source.scheme, spec.name, tensors);
  if (spec.pooler) add_dense_tensors(*spec.pooler, spec.path, tensors);
  if (spec.tower && !spec.tower->mmproj.empty()) tensors.merge(gguf::ProjectorFile(spec.tower->mmproj).tensors());
  return source;
}

Model Worker::declare_on(WeightLoader& weights, const ModelSpec& spec) {
  Model model = outrider::declare_model(spec.config, weights, spec.max_model_len, spec.pooler, spec.tower);
  model.cache().group_by_window(spec.max_model_len);
  return model;
}

void Worker::declare(Source source) {
  draft_ = {};
  model_.reset();
  source_ = source;
  weights_.emplace(*rank_, std::move(source.tensors), source.spec.precision, source.spec.name);
  model_ = declare_on(*weights_, source.spec);
  if (source.draft) declare_draft(*source.draft, nullptr);
}

void Worker::declare_model(const ModelSpec& spec) { declare(open(spec)); }

std::int64_t Worker::check(const ModelSpec& spec, const std::optional<DraftSpec>& draft) {
  Source source = open(spec);
  WeightLoader weights(*rank_, std::move(source.tensors), spec.precision, spec.name);
  Model model = declare_on(weights, spec);
  if (!draft) return weights.bytes();
  const DraftTarget target{model, nullptr, spec.max_model_len, spec.config, source.scheme};
  return weights.bytes() + declare_proposer(*draft, target, weights, *rank_for(*draft)).weights->bytes();
}

DeclaredProposer Worker::declare(const DraftSpec& spec, const Tokenizer* tokenizer) {
  Rank* rank = rank_for(spec);
  if (rank == nullptr) return {};
  DeclaredProposer draft = declare_proposer(
      spec, {model(), tokenizer, source_.spec.max_model_len, source_.spec.config, source_.scheme}, weights(), *rank);
  if (pipeline_ && draft.proposer->needs().reads_target_cache)
    fail(
        "this draft reads the cache of the model's last layers, so it cannot be in a pipeline; use "
        "--tensor-parallel-size, or another draft");
  return draft;
}

void Worker::declare_draft(const DraftSpec& spec, const Tokenizer* tokenizer) {
  source_.draft = spec;
  draft_ = declare(spec, tokenizer);
}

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
  place(model(), weights(), limits.placement, stage(),
        draft_.weights ? draft_.weights->borrowed() : std::set<const void*>());
  weights_.value().load(*device_);
  if (draft_.weights) draft_.weights->load(*device_);
  runner_.emplace(model(), draft_.proposer, limits, pipeline()).allocate(blocks);
}

void Worker::unload() {
  unloaded_ = source_;
  free();
}

void Worker::restore() {
  free();
  declare(unloaded_);
}

// A device frees memory only once it has been waited for.
void Worker::free() {
  device_->synchronize();
  if (pipeline_) pipeline_->forget_returned();
  copier_.reset();
  runner_.reset();
  draft_ = {};
  model_.reset();
  weights_.reset();
  device_->synchronize();
}

void Worker::remove_adapter(AdapterId id) {
  if (runner_) runner_->remove_adapter(id);
}

void Worker::synchronize() {
  device_->synchronize();
  if (pipeline_) pipeline_->flush();
}

CacheFormat Worker::cache_format() {
  const Rows state = model().recurrent_cache().state(0);
  return {device_->kernels() + (limits_.placement.host_experts.empty() ? "" : " " + rank_->cpu().kernels()),
          model().cache().block_bytes(limits_.block_size), sizeof(float) * state.count * state.width};
}

Device& Worker::copier() {
  if (!copier_) copier_ = device_->make_loader();
  return *copier_;
}

void Worker::read_cache(CacheItem item, std::byte* target) {
  if (!item.is_state) return model().cache().read_block(copier(), limits_.block_size, {item.index, target});
  const std::vector<float> values = copier().download(model().recurrent_cache().state(item.index));
  std::ranges::copy(std::as_bytes(std::span(values)), target);
}

void Worker::write_cache(CacheItem item, const std::byte* source) {
  if (!item.is_state) return model().cache().write_block(copier(), limits_.block_size, {item.index, source});
  const Rows state = model().recurrent_cache().state(item.index);
  std::vector<float> values(std::size_t{1} * state.count * state.width);
  std::copy_n(source, std::span(values).size_bytes(), reinterpret_cast<std::byte*>(values.data()));
  copier().upload(values, state);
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
