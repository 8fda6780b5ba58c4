#include "engine/loading/engine_options.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/host.h"
#include "engine/images/image_processor.h"
#include "parallel/processes.h"
#include "sampling/sampling_rules.h"

namespace outrider {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kLargestBlock = 4096;
constexpr std::int64_t kDefaultPackedCacheBytes = std::int64_t{32} << 30;

}  // namespace

void validate_options(const EngineOptions& options) {
  Refusals refusals;
  if (options.model.empty()) refusals.add("no model was given; name a folder or a Hub id");
  check_engine_options(options, refusals);
  refusals.fail_if_any();
}

void check_engine_options(const EngineOptions& options, Refusals& refusals) {
  const auto require = [&](bool holds, std::string message) {
    if (!holds) refusals.add(std::move(message));
  };
  const int ranks = options.tensor_parallel_size;
  std::int64_t devices = 1;
  for (const auto& [name, size] : {std::pair("tensor", ranks),
                                   {"pipeline", options.pipeline_parallel_size},
                                   {"data", options.data_parallel_size}}) {
    const bool is_valid = size >= 1 && size <= parallel::kMostRanks;
    require(is_valid, fmt::format("--{}-parallel-size must be from 1 to {}", name, parallel::kMostRanks));
    if (is_valid) devices *= size;
  }
  require(devices <= parallel::kMostRanks,
          fmt::format("the tensor, pipeline and data parallel sizes make {} ranks, and the most is {}", devices,
                      parallel::kMostRanks));
  require(options.cpu_offload_gb.value_or(0) >= 0 && options.cpu_expert_layers.value_or(0) >= 0 &&
              options.kv_offloading_size >= 0,
          "--cpu-offload-gb, --cpu-expert-layers and --kv-offloading-size must be at least 0");
  require(options.cpu_offload_gb.value_or(0) == 0 || !options.cpu_expert_layers,
          "give only one of --cpu-offload-gb and --cpu-expert-layers");
  require(options.enable_prefix_caching || !offloads_cache(options),
          "the cache's second tier needs prefix caching; leave out --no-enable-prefix-caching");
  const int draft = options.speculation.draft_tensor_parallel_size.value_or(1);
  require(draft == 1 || draft == ranks,
          fmt::format("draft_tensor_parallel_size is {}, but must be 1 or --tensor-parallel-size, which is {}", draft,
                      ranks));
  require(options.threads.value_or(1) >= 1 && options.threads.value_or(1) <= kMostThreads,
          fmt::format("--threads must be from 1 to {}", kMostThreads));
  require(options.block_size >= 1 && options.block_size <= kLargestBlock,
          fmt::format("--block-size must be from 1 to {}", kLargestBlock));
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
  refusals.attempt([&] { read_logprobs_mode(options.logprobs_mode); });
  refusals.attempt([&] { weight_format(options); });
  refusals.attempt([&] { read_image_limit(options.images); });
  require(options.images.processor_cache_gb >= 0, "--mm-processor-cache-gb must be at least 0");
}

WeightFormat weight_format(const EngineOptions& options) {
  if (options.load_format == "safetensors") return WeightFormat::kSafetensors;
  if (options.load_format == "pt") return WeightFormat::kPickle;
  if (options.load_format != "auto" && options.load_format != "gguf" && options.load_format != "dummy") {
    fail("unknown load format \"{}\"; choose auto, safetensors, pt, gguf or dummy", options.load_format);
  }
  return WeightFormat::kAuto;
}

// vLLM divides experts among the ranks of all replicas, and people size their GPUs by that.
parallel::Layout layout_of(const EngineOptions& options) {
  parallel::Layout layout{options.tensor_parallel_size, options.pipeline_parallel_size, options.data_parallel_size,
                          options.enable_expert_parallel};
  if (layout.divides_experts) layout.tensor *= std::exchange(layout.replicas, 1);
  return layout;
}

bool offloads_cache(const EngineOptions& options) {
  return options.kv_offloading_size > 0 || !options.kv_offloading_dir.empty();
}

std::int64_t bytes_of_gibibytes(double count) {
  constexpr double kMost = 1 << 20;
  return static_cast<std::int64_t>(std::ldexp(std::min(count, kMost), 30));
}

int choose_threads(const EngineOptions& options) {
  if (options.threads) return *options.threads;
  return std::clamp(usable_cores() / parallel::processes_on_own_cores(layout_of(options).ranks()), 1, kMostThreads);
}

DeviceOptions device_options(const EngineOptions& options) {
  std::filesystem::path folder = options.packed_cache_dir;
  if (const auto cache = environment("XDG_CACHE_HOME"); folder.empty() && cache) folder = *cache + "/outrider/packed";
  if (const auto home = environment("HOME"); folder.empty() && home) folder = *home + "/.cache/outrider/packed";
  return {choose_threads(options), folder, options.packed_cache_size.value_or(kDefaultPackedCacheBytes), options.device,
          options.enforce_eager};
}

}  // namespace outrider
