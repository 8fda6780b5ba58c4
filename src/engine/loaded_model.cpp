#include "engine/loaded_model.h"

#include <utility>

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "base/stopwatch.h"
#include "checkpoint/model_source.h"
#include "engine/cache_size.h"
#include "engine/generation_config.h"
#include "engine/id_tokenizer.h"
#include "models/config.h"
#include "models/families.h"
#include "sampling/sampling_rules.h"
#include "sampling/validation.h"
#include "speculation/load_proposer.h"
#include "text/load_tokenizer.h"

namespace outrider {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kLargestBlock = 4096;
constexpr std::int64_t kDefaultPackedCacheBytes = std::int64_t{32} << 30;

WeightFormat weight_format(const EngineOptions& options) {
  if (options.load_format == "safetensors") return WeightFormat::kSafetensors;
  if (options.load_format == "pt") return WeightFormat::kPickle;
  if (options.load_format != "auto" && options.load_format != "dummy") {
    fail("unknown load format \"{}\"; choose auto, safetensors, pt or dummy", options.load_format);
  }
  return WeightFormat::kAuto;
}

Settings read_config(const ModelSource& source, const EngineOptions& options) {
  Settings config = read_model_config(source.folder());
  if (!options.hf_overrides.empty()) {
    const Settings overrides = Settings::parse(options.hf_overrides, "--hf-overrides");
    // The older spelling wins where there are both, so an override in the newer one takes it away.
    if (const auto rope = overrides.child("rope_parameters")) {
      config = config.patched(Settings::parse(
          rope->has("rope_theta") ? R"({"rope_scaling": null, "rope_theta": null})" : R"({"rope_scaling": null})", ""));
    }
    config = config.patched(overrides);
  }
  if (!options.rope_scaling.empty()) {
    Settings::parse(options.rope_scaling, "--rope-scaling");
    config = config.patched(Settings::parse("{\"rope_scaling\": " + options.rope_scaling + "}", "--rope-scaling"));
  }
  if (options.rope_theta) {
    config =
        config.patched(Settings::parse(fmt::format("{{\"rope_theta\": {}}}", *options.rope_theta), "--rope-theta"));
  }
  return config;
}

int choose_length(const Settings& config, const EngineOptions& options) {
  const int limit = context_limit(config);
  if (!options.max_model_len || *options.max_model_len == EngineOptions::kFitToCache) return limit;
  if (*options.max_model_len > limit && !environment_flag("VLLM_ALLOW_LONG_MAX_MODEL_LEN")) {
    fail(
        "--max-model-len {} is more than the {} tokens that the model was made for; lower it, extend the context with "
        "--rope-scaling, or set VLLM_ALLOW_LONG_MAX_MODEL_LEN=1",
        *options.max_model_len, limit);
  }
  return *options.max_model_len;
}

std::filesystem::path tokenizer_folder(const ModelSource& source, const EngineOptions& options) {
  if (options.tokenizer.empty() && options.tokenizer_revision.empty()) return source.folder();
  const std::string& name = options.tokenizer.empty() ? options.model : options.tokenizer;
  return ModelSource(name, {options.tokenizer_revision, options.download_dir, options.hf_token}).folder();
}

std::optional<TensorMap> open_tensors(const ModelSource& source, const EngineOptions& options) {
  if (options.load_format == "dummy") return {};
  source.fetch_weights(weight_format(options));
  return open_weights(source.folder(), weight_format(options));
}

void log_choices(const EngineInfo& info) {
  log::info("{} in {} ({}): {} kernels, {} thread{}, speculation {}", info.architecture, info.dtype,
            describe_bytes(info.weight_bytes), info.kernels, info.threads, info.threads == 1 ? "" : "s",
            info.speculation);
  log::info("KV cache: {} for {} tokens in blocks of {}; the longest request is {} tokens",
            describe_bytes(info.cache_bytes), std::int64_t{info.cache_blocks} * info.block_size, info.block_size,
            info.max_model_len);
}

}  // namespace

void validate_options(const EngineOptions& options) {
  const auto require = [](bool holds, const char* message) {
    if (!holds) fail("{}", message);
  };
  require(!options.model.empty(), "no model was given; name a folder or a Hub id");
  if (choose_threads(options) < 1 || choose_threads(options) > kMostThreads)
    fail("--threads must be from 1 to {}", kMostThreads);
  if (options.block_size < 1 || options.block_size > kLargestBlock)
    fail("--block-size must be from 1 to {}", kLargestBlock);
  require(options.max_num_seqs >= 1, "--max-num-seqs must be at least 1");
  require(options.max_num_batched_tokens.value_or(1) >= 1, "--max-num-batched-tokens must be at least 1");
  require(options.long_prefill_token_threshold >= 0, "--long-prefill-token-threshold must be at least 0");
  require(options.max_model_len.value_or(1) >= 1 || options.max_model_len == EngineOptions::kFitToCache,
          "--max-model-len must be at least 1, or auto");
  require(options.gpu_memory_utilization.value_or(1) > 0 && options.gpu_memory_utilization.value_or(1) <= 1,
          "--gpu-memory-utilization must be above 0 and at most 1");
  require(options.max_logprobs >= -1, "--max-logprobs must be at least 0, or -1 for no limit");
  require(options.scheduling_policy == "fcfs" || options.scheduling_policy == "priority",
          "--scheduling-policy must be fcfs or priority");
  require(options.lora.max_loras.value_or(1) >= 1 && options.lora.max_cpu_loras.value_or(1) >= 1,
          "--max-loras and --max-cpu-loras must be at least 1");
  require(!options.lora.max_cpu_loras || *options.lora.max_cpu_loras >= options.lora.max_loras.value_or(1),
          "--max-cpu-loras must be at least --max-loras");
  read_logprobs_mode(options.logprobs_mode);
  weight_format(options);
}

int choose_threads(const EngineOptions& options) { return options.threads ? *options.threads : usable_cores(); }

DeviceOptions device_options(const EngineOptions& options) {
  std::filesystem::path folder = options.packed_cache_dir;
  if (const auto cache = environment("XDG_CACHE_HOME"); folder.empty() && cache) folder = *cache + "/outrider/packed";
  if (const auto home = environment("HOME"); folder.empty() && home) folder = *home + "/.cache/outrider/packed";
  return {choose_threads(options), folder, options.packed_cache_size.value_or(kDefaultPackedCacheBytes)};
}

LoadedModel::LoadedModel(const EngineOptions& options, std::unique_ptr<Device> chosen_device)
    : device(std::move(chosen_device)) {
  const ModelSource source(options.model, {options.revision, options.download_dir, options.hf_token});
  const Settings config = read_config(source, options);
  const Family& family = find_family(config);
  const DType dtype = choose_dtype(config, options.dtype);
  const Precision precision{dtype, read_cache_dtype(options.kv_cache_dtype, dtype),
                            read_quantization(options.quantization)};
  requested_length = choose_length(config, options);
  GenerationConfig generation = read_generation_config(source.folder(), config, options);
  text_folder = tokenizer_folder(source, options);
  if (options.load_format != "dummy" || has_tokenizer(text_folder)) tokenizer = load_tokenizer(text_folder);
  chat_template =
      std::make_shared<ChatTemplate>(text_folder, options.chat_template, options.chat_template_content_format);

  weights.emplace(*device, open_tensors(source, options), precision, options.model);
  model = declare_model(config, *weights, requested_length);
  if (!tokenizer) tokenizer = make_id_tokenizer(model->vocab_size());
  vocabulary.emplace(*tokenizer, model->vocab_size(), std::move(generation.eos_ids));
  try {
    validate_sampling(generation.defaults, *vocabulary, -1);
  } catch (const InvalidRequest& error) {
    fail("the sampling defaults are unusable: {} Correct generation_config.json or --override-generation-config",
         error.what());
  }
  DeclaredProposer draft = declare_proposer(options, draft_target(), *weights);
  draft_weights = std::move(draft.weights);
  if (draft.proposer) speculator = std::make_unique<Speculator>(options.speculation, std::move(draft.proposer));

  const MemoryNeeds needs{.weight_bytes = weights->bytes() + (draft_weights ? draft_weights->bytes() : 0),
                          .cache_bytes_per_token = model->stack().cache_bytes_per_slot() +
                                                   (speculator ? speculator->needs().cache_bytes_per_slot : 0),
                          .max_model_len = requested_length};
  const HostMemory memory = host_memory();
  const CacheSize cache = choose_cache_size(options, needs, memory);
  info = {.architecture = std::string(family.architecture),
          .dtype = precision.quantization == Quantization::kNone ? std::string(name_of(dtype)) : options.quantization,
          .kernels = device->kernels(),
          .speculation = draft.method,
          .threads = choose_threads(options),
          .max_model_len = cache.max_model_len,
          .vocab_size = model->vocab_size(),
          .block_size = options.block_size,
          .cache_blocks = cache.blocks,
          .cache_bytes = needs.cache_bytes_per_token * cache.blocks * options.block_size,
          .weight_bytes = needs.weight_bytes,
          .step_weight_bytes = static_cast<std::int64_t>(model->pass_size().body.bytes + model->pass_size().head.bytes),
          .default_params = std::move(generation.defaults),
          .max_tokens_cap = generation.max_tokens_cap};
  if (options.lora.enabled) {
    const Residency::Limits limits =
        choose_adapter_limits(options, needs, memory.available - needs.weight_bytes - info.cache_bytes);
    adapters = std::make_unique<Residency>(limits);
    info.max_loras = limits.in_use;
  }
  log_choices(info);

  const Stopwatch loading;
  weights->load(*device);
  if (draft_weights) draft_weights->load(*device);
  model->stack().allocate_cache(cache.blocks * options.block_size);
  if (speculator) speculator->allocate_cache(cache.blocks, options.block_size);
  log::info("Loaded the weights in {:.1f} s", loading.seconds());
}

}  // namespace outrider
