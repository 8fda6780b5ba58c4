#include "engine/loading/loaded_model.h"

#include <algorithm>
#include <future>
#include <ranges>
#include <utility>

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "cache/encoder_cache.h"
#include "checkpoint/gguf/header.h"
#include "checkpoint/gguf/names.h"
#include "checkpoint/hub/settings.h"
#include "checkpoint/model_source.h"
#include "engine/loading/engine_options.h"
#include "engine/loading/generation_config.h"
#include "engine/loading/id_tokenizer.h"
#include "engine/loading/memory_advice.h"
#include "engine/loading/served_config.h"
#include "engine/loading/served_images.h"
#include "engine/loading/weight_changes.h"
#include "engine/scheduler_options.h"
#include "models/config.h"
#include "models/families.h"
#include "sampling/validation.h"
#include "text/load_tokenizer.h"

namespace outrider {
namespace {

ModelSource open_source(const std::string& name, const std::string& revision, const EngineOptions& options) {
  return {name, {revision, options.download_dir, options.hf_token}};
}

std::filesystem::path description_folder(const std::string& name, const std::string& revision,
                                         const EngineOptions& options) {
  return ModelSource(name, {revision, options.download_dir, options.hf_token, true}).folder();
}

std::filesystem::path config_folder(const ModelSource& source, const EngineOptions& options) {
  if (options.hf_config_path.empty()) return source.folder();
  return description_folder(options.hf_config_path, options.revision, options);
}

std::filesystem::path tokenizer_folder(const ModelSource& source, const EngineOptions& options) {
  if (options.tokenizer.empty() && options.tokenizer_revision.empty()) return source.folder();
  const std::string& name = options.tokenizer.empty() ? options.model : options.tokenizer;
  return description_folder(name, options.tokenizer_revision, options);
}

// Whether a plan must take the weights' shapes from the config alone.
bool lacks_weights(const ModelSource& source, const std::string& name, WeightFormat format) {
  const bool is_bare = source.is_folder_without_weights();
  if (!is_bare && !source.must_download(format)) return false;
  log::warning("The weights of {} are {}, so only its config is checked", name,
               is_bare ? "not in its folder" : "not downloaded yet");
  return true;
}

Precision choose_precision(const Settings& config, const std::optional<QuantizationScheme>& scheme,
                           const EngineOptions& options) {
  const DType dtype = choose_dtype(config, options.dtype);
  return {dtype, read_cache_dtype(options.kv_cache_dtype, dtype), read_quantization(options.quantization, scheme)};
}

// Made-up weights stand for the checkpoint's own codes.
Precision for_tensors(Precision precision, const std::optional<QuantizationScheme>& scheme, bool has_tensors) {
  if (scheme && !has_tensors) precision.dummy_blocks = scheme->typical_format();
  return precision;
}

std::string describe_format(const Precision& precision, const std::optional<QuantizationScheme>& scheme,
                            const EngineOptions& options) {
  if (scheme) return scheme->name;
  return precision.quantization == Quantization::kNone ? std::string(name_of(precision.dtype)) : options.quantization;
}

std::int64_t gguf_tensor_bytes(const std::filesystem::path& first_part) {
  std::uint64_t bytes = 0;
  for (const std::string& part : gguf::part_names(first_part)) {
    for (const gguf::TensorEntry& tensor : gguf::read_header(part).tensors) bytes += tensor.bytes;
  }
  return static_cast<std::int64_t>(std::min<std::uint64_t>(bytes, std::uint64_t{1} << 60));
}

bool must_download_draft(const EngineOptions& options) {
  const SpeculationOptions& draft = options.speculation;
  return options.load_format != "dummy" && has_draft_checkpoint(draft) &&
         open_source(draft.model, draft.revision, options).must_download(WeightFormat::kAuto);
}

// A GGUF file says for itself how it is quantized, whatever config it is served with.
Settings scheme_config(const ModelSource& source, const Settings& config, const EngineOptions& options) {
  const std::filesystem::path path = source.folder();
  const bool is_gguf = gguf::is_file(path);
  if (options.load_format == "gguf" && !is_gguf)
    fail("--load-format gguf needs a GGUF model; name a .gguf file, or {}:QUANTIZATION", options.model);
  return is_gguf && !options.hf_config_path.empty() ? read_model_config(path) : config;
}

// The variable is for tests, which so reach all that a GPU's steps do at the speed of the CPU's kernels.
bool acts_asynchronously(const Device& device) {
  return device.is_asynchronous() || environment("OUTRIDER_FORCE_ASYNC");
}

std::vector<std::unique_ptr<Replica>> replicas_of(Executors executors) {
  std::vector<std::unique_ptr<Replica>> replicas;
  for (auto& executor : executors)
    replicas.push_back(std::make_unique<Replica>(static_cast<int>(replicas.size()), std::move(executor)));
  return replicas;
}

void check_expert_options(const EngineOptions& options, const EngineInfo& info) {
  if (options.enable_expert_parallel && info.experts_per_token == 0)
    fail("{} has no experts; leave out --enable-expert-parallel", options.model);
  if (options.cpu_offload_gb.value_or(0) == 0 && options.cpu_expert_layers.value_or(0) == 0) return;
  if (info.uses_host_memory) {
    log::info("The whole model runs on the CPU, so nothing is offloaded");
  } else if (info.experts_per_token == 0) {
    log::warning("Only experts are offloaded, and {} has none, so all of it stays on the GPU", options.model);
  }
}

OffloadStore::Limits offload_limits(const EngineOptions& options) {
  constexpr std::int64_t kDefaultDiskBytes = std::int64_t{32} << 30;
  constexpr std::int64_t kMostUnwrittenBytes = std::int64_t{1} << 30;
  constexpr int kUnwrittenShare = 32;
  return {bytes_of_gibibytes(options.kv_offloading_size), expand_home(options.kv_offloading_dir),
          options.kv_offloading_disk_size.value_or(kDefaultDiskBytes),
          std::min(kMostUnwrittenBytes, host_memory().available / kUnwrittenShare)};
}

void check_defaults(const SamplingParams& defaults, const Vocabulary& vocabulary) {
  try {
    validate_sampling(defaults, vocabulary, -1);
  } catch (const InvalidRequest& error) {
    fail("the sampling defaults are unusable: {} Correct generation_config.json or --override-generation-config",
         error.what());
  }
}

void log_rope_context(const Settings& config, int length) {
  const int original = default_context(config);
  const int limit = context_limit(config);
  if (original == limit) return;
  if (length > original) {
    log::warning("RoPE is stretched for a context beyond {} tokens, which changes short prompts' answers too",
                 original);
  } else if (length == original) {
    log::info("A --max-model-len of up to {} would stretch RoPE beyond its original {} tokens", limit, original);
  }
}

void log_choices(const EngineInfo& info) {
  log::info("{} in {} ({}): {} kernels, {} thread{}, speculation {}", info.architecture, info.dtype,
            describe_bytes(info.weight_bytes), info.kernels, info.threads, info.threads == 1 ? "" : "s",
            info.speculation);
  if (const std::optional<PoolingInfo>& pooling = info.pooling) {
    const bool embeds = pooling->task == PoolingTask::kEmbed;
    log::info("It {} {} {}", embeds ? "gives embeddings of" : "scores", pooling->width,
              embeds                ? "dimensions"
              : pooling->width == 1 ? "label"
                                    : "labels");
  }
  if (info.ranks > 1) log::info("The model is divided among {} ranks", info.ranks);
  if (info.replicas > 1) log::info("There are {} replicas, each with a cache of its own", info.replicas);
  if (!info.placement.empty()) log::info("Placement: {}", info.placement);
  log::info("KV cache: {} for {} tokens in blocks of {}; the longest request is {} tokens",
            describe_bytes(info.cache_bytes), std::int64_t{info.cache_blocks} * info.block_size, info.block_size,
            info.max_model_len);
  if (info.recurrent_states > 0) {
    log::info("Of that, {} holds {} recurrent states: one for each running sequence, and snapshots of prefixes",
              describe_bytes(info.recurrent_bytes), info.recurrent_states);
  }
}

}  // namespace

LoadedModel::LoadedModel(const EngineOptions& options, std::unique_ptr<Executor> ranks, Stage last_stage)
    : LoadedModel(options, Executors(std::move_iterator(&ranks), std::move_iterator(&ranks + 1)), last_stage) {}

LoadedModel::LoadedModel(const EngineOptions& options, Executors executors, Stage last_stage)
    : stage(last_stage),
      replicas(replicas_of(std::move(executors))),
      overlaps_steps(options.async_scheduling && acts_asynchronously(worker().device()) &&
                     worker().pipeline() == nullptr),
      hardware_(measure_hardware(options)) {
  plan_model(options);
  plan_draft(served_options);
  plan_memory(served_options);
  if (stage == Stage::kLoaded) load();
}

void LoadedModel::for_each_replica(const std::function<void(Replica&)>& work) const {
  if (replicas.size() == 1) return work(first());
  std::vector<std::future<void>> all;
  for (const auto& replica : replicas) {
    all.push_back(std::async(std::launch::async, [&] {
      replica->executor->settle_thread();
      work(*replica);
    }));
  }
  for (std::future<void>& one : all) one.get();
}

Hardware LoadedModel::measure_hardware(const EngineOptions& options) const {
  // Of the host's memory, experts leave this part to their working memory, to the server and to adapters.
  constexpr int kSpareShare = 10;
  Executor& executor = *first().executor;
  Hardware hardware{executor.layout(), executor.memory(), executor.shares_memory()};
  for (const auto& replica : replicas | std::views::drop(1))
    std::ranges::transform(hardware.stages, replica->executor->memory(), hardware.stages.begin(), lesser_of);
  const std::int64_t available = host_memory().available;
  const std::int64_t second_tier = bytes_of_gibibytes(options.kv_offloading_size);
  if (second_tier > available)
    fail("not enough memory: --kv-offloading-size asks for {}, and the host has {}", describe_bytes(second_tier),
         describe_bytes(available));
  const int copies = hardware.layout.replicas;
  hardware.host_bytes = (available - available / kSpareShare - second_tier) / copies * executor.hosts();
  for (DeviceMemory& memory : hardware.stages) {
    if (memory.is_host || memory.is_integrated) memory.available -= second_tier / copies / hardware.layout.stages;
  }
  return hardware;
}

std::optional<DraftSpec> LoadedModel::locate_draft(EngineOptions options) const {
  const SpeculationOptions& draft = options.speculation;
  if (stage == Stage::kPlanned && options.load_format != "dummy" && has_draft_checkpoint(draft) &&
      lacks_weights(open_source(draft.model, draft.revision, options), draft.model, WeightFormat::kAuto)) {
    options.load_format = "dummy";
  }
  return fetch_draft(options);
}

void LoadedModel::plan_model(const EngineOptions& options) {
  const ModelSource source = open_source(options.model, options.revision, options);
  const std::filesystem::path configs = config_folder(source, options);
  auto [config, length, pooling_config] = read_served_config(configs, options);
  pooling = std::move(pooling_config);
  served_options = pooling ? options_for_pooling(options, *pooling) : options;
  info.architecture = find_family(config).architecture;
  requested_length = length;
  log_rope_context(config, length);
  const Settings quantized = scheme_config(source, config, options);
  const std::optional<QuantizationScheme> scheme = read_quantization_scheme(quantized, source.folder());
  const Precision precision = choose_precision(config, scheme, options);
  GenerationConfig generation = read_generation_config(configs, config, options);
  plan_text(source, options);
  if (pooling) {
    if (tokenizer) find_pooler_tokens(*tokenizer, *pooling);
    if (pooling->pooler.tokens.size() < pooling->token_pieces.size()) fail("classifier_from_token needs a tokenizer");
    info.pooling = pooling->info;
  }

  model_config = config;
  model_scheme = scheme;
  if (options.load_format != "dummy" && source.must_download(weight_format(options))) {
    if (scheme && gguf::is_file(source.folder())) gguf_bytes_ = gguf_tensor_bytes(source.folder());
    if (stage == Stage::kLoaded) check_before_download(served_options, std::nullopt);
  }
  const bool has_weights = fetch_weights(source, options);
  // A GGUF file that has just been fetched says more than its header did.
  if (options.hf_config_path.empty() && source.folder() != configs)
    model_config = read_served_config(source.folder(), options).settings;
  const ModelSpec spec{.name = options.model,
                       .path = source.folder(),
                       .has_weights = has_weights,
                       .format = weight_format(options),
                       .config = model_config,
                       .scheme_config = quantized,
                       .precision = for_tensors(precision, scheme, has_weights),
                       .max_model_len = requested_length,
                       .pooler = pooler()};
  first().weights_stamp = stamp_weights(spec);  // Before they are opened, so that it is never of newer ones.
  declare(spec, source, configs);
  const Model& model = worker().model();
  if (!tokenizer) tokenizer = (info.has_tokenizer ? make_id_tokenizer : make_absent_tokenizer)(model.vocab_size());
  vocabulary.emplace(*tokenizer, model.vocab_size(), std::move(generation.eos_ids));
  check_defaults(generation.defaults, *vocabulary);

  info.dtype = describe_format(precision, scheme, options);
  if (scheme && !uses_host_memory_)
    log::info("On a GPU, the checkpoint's codes are kept, and its scales are rounded to float16");
  if (precision.quantization == Quantization::kInt4 && !scheme && has_weights)
    log::info(
        "int4 is rounded without calibration. `outrider quantize` takes minutes, and on SmolLM2 loses under half as "
        "much");
  info.float_dtype = name_of(precision.dtype);
  info.cache_dtype = name_of(precision.cache_dtype);
  info.kernels = worker().device().kernels();
  info.threads = choose_threads(options);
  info.ranks = hardware_.layout.ranks();
  info.stages = hardware_.layout.stages;
  info.replicas = hardware_.layout.replicas;
  info.uses_host_memory = uses_host_memory_;
  info.experts_per_token = model.backbone().chosen_experts();
  check_expert_options(options, info);
  info.vocab_size = model.vocab_size();
  info.hidden_size = model.hidden_size();
  info.layers = model.backbone().layers();
  info.step_weight_bytes = static_cast<std::int64_t>(model.pass_size().body.bytes + model.pass_size().head.bytes);
  info.default_params = std::move(generation.defaults);
  info.max_tokens_cap = generation.max_tokens_cap;
}

// Nobody may have asked for images, so they must not keep the text from being served.
void LoadedModel::declare(const ModelSpec& spec, const ModelSource& source, const std::filesystem::path& configs) {
  const bool wants_images = read_image_limit(served_options.images) > 0 && !pooling && tokenizer;
  std::string obstacle;
  try {
    if (wants_images && declare_with_images(spec, source, configs)) return;
  } catch (const Error& error) {
    if (!served_options.images.mmproj.empty()) throw;
    obstacle = error.what();
    tower_.reset();
  }
  first().executor->declare_model(spec);
  if (!obstacle.empty()) log::warning("Only text is served: {}", obstacle);
}

bool LoadedModel::declare_with_images(ModelSpec spec, const ModelSource& source, const std::filesystem::path& configs) {
  const ImageOptions& options = served_options.images;
  const bool is_gguf = gguf::is_file(spec.path);
  if (!is_gguf && !options.mmproj.empty()) fail("--mmproj is for a GGUF model; leave it out");
  const std::filesystem::path mmproj = spec.has_weights || !options.mmproj.empty() ? fetch_mmproj(source, options) : "";
  if (is_gguf && mmproj.empty()) return false;
  const std::optional<ServedImages> served =
      plan_images(configs, mmproj, model_config, *tokenizer, requested_length, served_options, uses_host_memory_);
  if (!served) return false;
  spec.tower = tower_ = served->tower;
  first().executor->declare_model(spec);
  const MemoryNeeds needs =
      has_draft_checkpoint(served_options.speculation) || served_options.speculation.method == "mtp"
          ? estimate_needs(served_options, worker().weights().tensors())
          : needs_of(served_options, worker().model(), worker().weights(), {});
  if (choose_cache_size(served_options, needs, hardware_.memory()).shortage != CacheSize::Shortage::kNone)
    fail("there is no room for the vision tower; lower --max-model-len, or max_pixels in --mm-processor-kwargs");
  images = served->processor;
  log::info("It reads images{}; --language-model-only leaves that out", is_gguf ? " through " + mmproj.string() : "");
  return true;
}

// Leaves the tokenizer null where a stand-in will do.
void LoadedModel::plan_text(const ModelSource& source, const EngineOptions& options) {
  text_folder = tokenizer_folder(source, options);
  const bool is_present = has_tokenizer(text_folder);
  if (options.skip_tokenizer_init) {
    info.has_tokenizer = false;
  } else if (!is_present && stage == Stage::kPlanned && options.tokenizer.empty() &&
             source.is_folder_without_weights()) {
    log::warning("{} has no tokenizer, so none is checked", options.model);
    info.has_tokenizer = false;
  } else if (is_present || options.load_format != "dummy") {
    tokenizer = load_tokenizer(text_folder);
  }
  chat_template =
      std::make_shared<ChatTemplate>(text_folder, options.chat_template, options.chat_template_content_format);
}

// Returns false if the weights are to be made up.
bool LoadedModel::fetch_weights(const ModelSource& source, const EngineOptions& options) const {
  const WeightFormat format = weight_format(options);
  if (options.load_format == "dummy") return false;
  if (stage == Stage::kPlanned && lacks_weights(source, options.model, format)) return false;
  source.fetch_weights(format);
  return true;
}

// Nobody has asked for it, so it must neither stop the start nor take room that a request could need.
std::optional<DraftSpec> LoadedModel::choose_native_head(const EngineOptions& options) const {
  std::optional<DraftSpec> spec = find_native_head(options, model_config, worker().weights());
  if (!spec) return {};
  const DeviceMemory memory = hardware_.memory();
  const auto longest_request = [&](const DeclaredProposer& draft) {
    const CacheSize cache =
        choose_cache_size(options, needs_of(options, worker().model(), worker().weights(), draft), memory);
    return cache.shortage == CacheSize::Shortage::kNone ? cache.max_model_len : 0;
  };
  try {
    const int alone = longest_request({});
    if (alone == 0) return {};
    if (longest_request(worker().declare(*spec, tokenizer.get())) >= alone) return spec;
    log::info(
        "The model's own draft head is left out, as it would shorten the longest request; --spec-method mtp uses it "
        "anyway");
  } catch (const Error& error) {
    log::warning("The model's own draft head is left out: {}", error.what());
  }
  return {};
}

void LoadedModel::plan_draft(const EngineOptions& options) {
  if (stage == Stage::kLoaded && must_download_draft(options))
    check_before_download(options, worker().weights().tensors());
  const SpeculationOptions& speculation = options.speculation;
  std::optional<DraftSpec> spec = locate_draft(options);
  if (!spec) spec = choose_native_head(options);
  if (spec) first().executor->declare_draft(*spec, tokenizer.get());
  const DeclaredProposer& draft = worker().draft();
  if (speculation.method != "none") first().speculator = std::make_unique<Speculator>(speculation, draft.proposer);
  info.speculation = spec ? draft.method : speculation.method.empty() ? "ngram" : speculation.method;
  info.draft_bytes = draft.weights ? draft.weights->bytes() : 0;
}

RunnerLimits LoadedModel::limits_for(const EngineOptions& options) const {
  const StepRows rows = planned_step_rows(options, requested_length, uses_host_memory_);
  return {.sequences = scheduler_options(options, uses_host_memory_).max_sequences,
          .rows = rows.all + unsplit_rows(),
          .prompt_rows = rows.of_prompts * hardware_.layout.stages + unsplit_rows(),
          .most_drafts = Speculator::most_drafts(options.speculation),
          .most_guesses = Speculator::most_guesses(options.speculation),
          .block_size = options.block_size,
          .dtype = choose_dtype(model_config, options.dtype),
          .has_adapters = options.lora.enabled,
          .pads = !options.enforce_eager && acts_asynchronously(worker().device()),
          .placement = {std::vector<int>(hardware_.layout.stages)}};
}

MemoryNeeds LoadedModel::needs_of(const EngineOptions& options, Model& declared, const WeightLoader& loader,
                                  const DeclaredProposer& draft) const {
  // A quantized checkpoint's config does not say which matrices have more bits, or zero points.
  constexpr int kUnseenShare = 10;
  // What a draft takes of the first GPU, the cache cannot use on any other either.
  const int ranks = hardware_.layout.tensor;
  const int draft_copies = draft.weights && draft.weights->rank().count() < ranks && !uses_host_memory_ ? ranks : 1;
  const std::int64_t draft_bytes = draft.weights ? draft.weights->bytes() : 0;
  const std::int64_t draft_slot_bytes = draft.proposer ? draft.proposer->needs().cache_bytes_per_slot : 0;
  const RunnerLimits step = limits_for(options);
  const std::int64_t own_bytes = loader.is_dummy() && gguf_bytes_ ? *gguf_bytes_ : loader.bytes();
  const bool is_guess = loader.is_dummy() && model_scheme && options.load_format != "dummy";
  // Each stage may have a chunk of a prompt.
  const std::int64_t chunks =
      std::int64_t{hardware_.layout.stages} * scheduler_options(options, uses_host_memory_).most_prompt_rows();
  const Paging pages{
      options.block_size, declared.cache().group_by_window(requested_length),
      static_cast<int>(std::clamp<std::int64_t>(chunks, unsplit_rows(), std::numeric_limits<int>::max()))};
  const MemoryNeeds whole{
      .weight_bytes = own_bytes + draft_bytes * draft_copies,
      .draft_bytes = draft_bytes * draft_copies,
      .unseen_bytes = is_guess ? own_bytes / kUnseenShare : 0,
      .weight_format = describe_format(loader.precision(), model_scheme, options),
      .cache_bytes_per_token = declared.cache().bytes_per_slot() * pages.groups() + draft_slot_bytes * draft_copies,
      .bytes_per_state = declared.recurrent_cache().bytes_per_state(),
      .paging = pages,
      .max_model_len = requested_length,
      .buffer_bytes = ModelRunner(declared, draft.proposer, step).plan_buffers().bytes() * ranks,
      .buffer_rows = step.rows,
      .tower_bytes = declared.tower() != nullptr ? declared.tower()->state_bytes(EncoderCache::kBlockRows) * ranks : 0};
  return plan_placement(options, whole, declared, loader, draft, hardware_);
}

MemoryNeeds LoadedModel::estimate_needs(const EngineOptions& options, const std::optional<TensorMap>& tensors,
                                        Heads heads) const {
  const Precision precision = choose_precision(model_config, model_scheme, options);
  WeightLoader loader(worker().rank(), tensors, for_tensors(precision, model_scheme, tensors.has_value()),
                      options.model);
  Model declared = declare_model(model_config, loader, requested_length, pooler(), tower_);
  EngineOptions offline = options;
  if (must_download_draft(options)) offline.load_format = "dummy";
  DeclaredProposer draft;
  try {
    if (const std::optional<DraftSpec> spec = fetch_draft(offline)) {
      draft = declare_proposer(*spec, {declared, tokenizer.get(), requested_length, model_config, model_scheme}, loader,
                               *worker().rank_for(*spec));
    }
  } catch (const Error& error) {
    // Some heads are known only by their tensors. One that is really wrong fails when it is declared for good.
    log::debug("The draft is left out of an estimate: {}", error.what());
  }
  if (heads == Heads::kLeftOut && draft.method != "draft_model") draft = {};
  return needs_of(options, declared, loader, draft);
}

// Neither what only the family can find wrong with a config, nor a want of memory, must wait for a download.
void LoadedModel::check_before_download(const EngineOptions& options, const std::optional<TensorMap>& tensors) const {
  const MemoryNeeds least = estimate_needs(options, tensors, Heads::kLeftOut);
  const DeviceMemory memory = hardware_.memory();
  if (choose_cache_size(options, least, memory).shortage == CacheSize::Shortage::kNone) return;
  const auto estimate = [&](const EngineOptions& changed) { return estimate_needs(changed, tensors); };
  require_fit(options, estimate(options), memory, estimate);
}

void LoadedModel::plan_memory(const EngineOptions& options) {
  hardware_ = measure_hardware(options);
  const DeviceMemory memory = hardware_.memory();
  const MemoryNeeds needs = needs_of(options, worker().model(), worker().weights(), worker().draft());
  const auto estimate = [&](const EngineOptions& changed) {
    return estimate_needs(changed, worker().weights().tensors());
  };
  require_fit(options, needs, memory, estimate);
  const CacheSize cache = choose_cache_size(options, needs, memory);
  warn_of_excess(options, needs, memory, cache);
  warn_of_short_context(options, needs, memory, estimate);
  paging = needs.paging;
  limits = limits_for(options);
  limits.placement = needs.placement;
  info.placement = describe_placement(needs, worker().model());
  info.recurrent_states = paging.states = limits.states = cache.states;
  // An adapter may bring a draft of its own.
  if (first().speculator && (worker().draft().proposer || options.lora.enabled))
    paging.draft_blocks = limits.draft_blocks = cache.blocks;
  info.recurrent_bytes = cache.states * needs.bytes_per_state;
  info.host_memory_bytes = memory.limit;
  info.available_memory_bytes = memory.available;
  info.weight_bytes = needs.weight_bytes + needs.offloaded_bytes - needs.draft_bytes + info.draft_bytes;
  info.offloaded_bytes = needs.offloaded_bytes;
  info.max_model_len = cache.max_model_len;
  info.block_size = options.block_size;
  info.cache_blocks = cache.blocks;
  info.cache_bytes = cache.bytes;
  if (!options.lora.enabled) return;
  const Residency::Limits room = choose_adapter_limits(options, needs, cache);
  for (const auto& replica : replicas) replica->adapters = std::make_unique<Residency>(room);
  info.max_loras = room.in_use;
  info.adapter_bytes = room.bytes;
}

void LoadedModel::load() {
  log_choices(info);
  const Stopwatch loading;
  if (offloads_cache(served_options)) offload_store = std::make_unique<OffloadStore>(offload_limits(served_options));
  const ModelSpec spec = worker().spec();
  const std::optional<DraftSpec> draft = worker().draft_spec();
  for_each_replica([&](Replica& replica) {
    if (replica.index > 0) {
      replica.weights_stamp = first().weights_stamp;
      replica.executor->declare_model(spec);
      if (draft) replica.executor->declare_draft(*draft, nullptr);
      if (first().speculator)
        replica.speculator =
            std::make_unique<Speculator>(served_options.speculation, replica.worker().draft().proposer);
    }
    replica.executor->load(limits, pool_blocks());
  });
  if (replicas.size() > 1 && stamp_weights(spec) != first().weights_stamp)
    fail("the files of {} changed while the replicas were reading them; try again once they are written", spec.name);
  log::info("Loaded the weights in {:.1f} s", loading.seconds());
}

}  // namespace outrider
