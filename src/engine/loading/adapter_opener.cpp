#include "engine/loading/adapter_opener.h"

#include <functional>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/host.h"
#include "base/log.h"
#include "checkpoint/model_source.h"
#include "lora/adapter_config.h"
#include "lora/adapter_files.h"
#include "text/load_tokenizer.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

std::size_t hash_tokenizer_files(const fs::path& folder) {
  std::string contents;
  for (const char* name : {"tokenizer.json", "tokenizer.model", "tekken.json", "tiktoken.model", "vocab.json",
                           "merges.txt", "added_tokens.json", "special_tokens_map.json", "tokenizer_config.json"}) {
    if (fs::exists(folder / name)) contents += name + read_file(folder / name);
  }
  return std::hash<std::string>()(contents);
}

// An adapter may bring a proposer of its own, and an adapter for the proposer that its requests use.
void add_draft(const LoadedModel& loaded, EngineOptions options, const AdapterSource& source,
               const fs::path& adapter_folder, AdapterSpec& spec) {
  if (loaded.info.speculation == "none") return;
  if (!source.speculative_model.empty()) {
    options.speculation.method = options.speculation.revision = "";
    options.speculation.parallel_drafting = false;
    options.speculation.model = source.speculative_model;
    spec.draft = loaded.locate_draft(options);
    if (!spec.draft) fail("speculative_model of the adapter {} must be a draft model or head", source.name);
  }
  if (adapter_folder.empty()) return;
  if (!spec.draft && !loaded.worker().draft().weights) {
    fail(
        "the adapter {} has a draft_lora_path, but there is no draft model for that; start the server with "
        "--speculative-model",
        source.name);
  }
  spec.draft_adapter_name = source.draft_lora_path;
  spec.draft_adapter_path = adapter_folder;
}

}  // namespace

// How to load an adapter again after it has been evicted.
struct AdapterOpener::Recipe {
  AdapterSpec spec;
  std::size_t version = 0;
  // Their hash, or zero until they have been loaded.
  std::shared_ptr<std::atomic<std::uint64_t>> loaded_contents = std::make_shared<std::atomic<std::uint64_t>>();
};

AdapterOpener::AdapterOpener(const LoadedModel& loaded, EngineOptions options)
    : loaded_(loaded), options_(std::move(options)) {
  if (loaded.first().adapters) tokenizers_[hash_tokenizer_files(loaded.text_folder)] = loaded.tokenizer;
}

// Empty where a plan would have to download the weights.
std::optional<fs::path> AdapterOpener::fetch(const std::string& path) const {
  const ModelSource source(path, {.download_dir = options_.download_dir, .token = options_.hf_token});
  const fs::path config = source.folder() / "adapter_config.json";
  if (!fs::exists(config)) return source.folder();
  if (loaded_.stage == LoadedModel::Stage::kLoaded) {
    source.fetch_weights(WeightFormat::kAuto, WeightRole::kAdapter);
  } else if (source.must_download(WeightFormat::kAuto, WeightRole::kAdapter)) {
    const AdapterConfig checked(Settings::read(config));
    log::warning("The weights of {} are not downloaded yet, so only its config is checked", path);
    return {};
  }
  return source.folder();
}

std::shared_ptr<ServedAdapter> AdapterOpener::like_the_model(const AdapterSource& source) const {
  auto adapter = std::make_shared<ServedAdapter>();
  adapter->engine = &loaded_;
  adapter->origin = source;
  adapter->text = loaded_.tokenizer;
  adapter->templates = loaded_.chat_template;
  adapter->vocabulary = loaded_.vocabulary;
  return adapter;
}

std::shared_ptr<const Tokenizer> AdapterOpener::tokenizer_of(const fs::path& folder) {
  const bool is_whole = has_tokenizer(folder);
  if (!loaded_.info.has_tokenizer || (!is_whole && !fs::exists(folder / "added_tokens.json"))) return loaded_.tokenizer;
  const std::size_t hash = hash_tokenizer_files(folder);
  const std::scoped_lock lock(mutex_);
  std::erase_if(tokenizers_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<const Tokenizer> tokenizer = tokenizers_[hash].lock();
  if (!tokenizer)
    tokenizers_[hash] = tokenizer = is_whole ? load_tokenizer(folder) : load_tokenizer(loaded_.text_folder, folder);
  return tokenizer;
}

std::shared_ptr<ServedAdapter> AdapterOpener::open(const AdapterSource& source, bool load_now) {
  if (!loaded_.first().adapters) fail("LoRA is off; start the server with --enable-lora");
  const std::optional<fs::path> folder = fetch(source.path);
  if (!folder) return like_the_model(source);
  const LoraOptions& lora = options_.lora;
  Recipe recipe{{source.name, *folder, {lora.max_rank, lora.extra_vocab_size, lora.target_modules}},
                adapter_version(*folder)};
  const std::uint64_t stamp = stamp_files(checkpoint_files(*folder, WeightRole::kAdapter));
  const fs::path draft_folder = source.draft_lora_path.empty() ? "" : fetch(source.draft_lora_path).value_or("");
  std::shared_lock model_lock = loaded_.first().adapters->keep_model();
  add_draft(loaded_, options_, source, draft_folder, recipe.spec);
  const AdapterFiles files = loaded_.worker().declare_adapter(recipe.spec, loaded_.tokenizer.get()).files;
  if (loaded_.info.speculation == "none" && !(source.speculative_model.empty() && source.draft_lora_path.empty())) {
    log::warning("Speculation is off, so the draft of the adapter {} is not used", source.name);
  }
  model_lock.unlock();

  std::shared_ptr<ServedAdapter> adapter = like_the_model(source);
  adapter->id = ++last_id_;
  adapter->folder = *folder;
  adapter->stamp = stamp;
  adapter->text = tokenizer_of(*folder);
  if (has_tokenizer(*folder) || has_chat_template(*folder)) {
    adapter->templates = std::make_shared<ChatTemplate>(*folder, options_.chat_template,
                                                        options_.chat_template_content_format, loaded_.text_folder);
  }
  adapter->vocabulary.emplace(*adapter->text, files.vocab_size.value_or(loaded_.vocabulary->size),
                              loaded_.vocabulary->all_eos);
  for (const auto& replica : loaded_.replicas) {
    adapter->weights.push_back(
        std::make_shared<Residency::Entry>([this, recipe, &replica, acceptance = std::make_shared<Acceptances>()] {
          return load(recipe, *replica, acceptance);
        }));
  }
  if (load_now && loaded_.stage == LoadedModel::Stage::kLoaded)
    loaded_.for_each_replica([&](Replica& replica) { replica.adapters->preload(adapter->weights[replica.index]); });
  return adapter;
}

std::shared_ptr<const AdapterWeights> AdapterOpener::load(const Recipe& recipe, Replica& replica,
                                                          std::shared_ptr<Acceptances> acceptance) const {
  const AdapterSpec& spec = recipe.spec;
  if (replica.is_asleep) fail("the engine is asleep; wake it up before loading the adapter {}", spec.name);
  DeclaredAdapter declared = replica.worker().declare_adapter(spec, loaded_.tokenizer.get());
  // Once it has answered, and may have prompts in the cache, only the same contents will do.
  const std::uint64_t contents = hash_contents(checkpoint_files(spec.path, WeightRole::kAdapter));
  std::atomic<std::uint64_t>& before = *recipe.loaded_contents;
  if (before != 0 ? before != contents : adapter_version(spec.path) != recipe.version) {
    fail(
        "the files of the adapter {} have changed since it was registered; load it again with load_inplace, or restart",
        spec.name);
  }
  before = contents;
  const std::shared_ptr<NeuralProposer> proposer = declared.draft.proposer;
  const std::int64_t draft_bytes = proposer ? declared.draft.weights->bytes() : 0;
  const EngineInfo& info = loaded_.info;
  const std::int64_t cache_bytes =
      proposer ? proposer->needs().cache_bytes_per_slot * loaded_.paging.draft_blocks * info.block_size : 0;
  const std::int64_t buffer_bytes =
      proposer ? replica.worker().runner().draft_buffer_bytes(*proposer) * replica.executor->layout().tensor : 0;
  // On the host, those two take memory only as they fill.
  const std::int64_t needed =
      declared.files.bytes + draft_bytes + (info.uses_host_memory ? 0 : cache_bytes + buffer_bytes);
  replica.executor->free_adapters();
  if (const std::int64_t available = Hardware{.stages = replica.executor->memory()}.memory().available;
      needed > available) {
    fail(
        "not enough memory: the adapter {} needs {} and only {} is available; lower --max-cpu-loras or the cache's "
        "size",
        spec.name, describe_bytes(needed), describe_bytes(available));
  }

  const Executor::Adapter on_ranks = replica.executor->load_adapter(spec, std::move(declared));
  auto weights = std::make_shared<AdapterWeights>();
  weights->id = on_ranks.id;
  weights->bytes = on_ranks.bytes + draft_bytes + cache_bytes;
  weights->draft = {proposer ? std::make_shared<DraftModel>(proposer, *on_ranks.id) : nullptr, std::move(acceptance)};
  weights->contents_hash = contents;
  return weights;
}

}  // namespace outrider
