#include "engine/loading/cache_size.h"

#include <algorithm>
#include <limits>

#include "base/host.h"
#include "base/log.h"
#include "engine/scheduler_options.h"

namespace outrider {
namespace {

constexpr std::int64_t kMostSlots = std::int64_t{1} << 30;
// Beside the buffers: this much for the server, or for a GPU's graphs and kernels, and a share of the weights' size for
// the rounding of allocations.
constexpr std::int64_t kServerBytes = std::int64_t{24} << 20;
constexpr std::int64_t kGraphBytes = std::int64_t{64} << 20;
constexpr std::int64_t kWorkingShare = 40;
constexpr double kDefaultGpuShare = 0.92;
// Recurrent states for a few conversations, each with its snapshots.
constexpr int kFewStates = 12;

std::int64_t share_of(std::int64_t bytes, double share) {
  return static_cast<std::int64_t>(static_cast<double>(bytes) * share);
}

std::int64_t usual_adapter_bytes(const LoraOptions& lora, const MemoryNeeds& needs) {
  // Of a model's 16-bit size, an adapter on all its linear layers takes about this share for each rank.
  constexpr double kSharePerRank = 1e-3;
  constexpr int kUsualRank = 32;
  return share_of(needs.weight_bytes, kSharePerRank * lora.max_rank.value_or(kUsualRank)) + 1;
}

int largest_prompt_rows(const EngineOptions& options, int max_model_len, bool is_host) {
  return std::max(options.max_num_batched_tokens.value_or(default_prompt_rows(is_host)),
                  options.enable_chunked_prefill ? 0 : max_model_len);
}

// As in vLLM, a share of the device's whole memory, whatever else uses it. A virtual GPU or a shared one may have less
// than that free.
std::int64_t allowed_bytes(const EngineOptions& options, const DeviceMemory& memory) {
  if (is_cache_size_given(options)) return memory.limit;
  return share_of(memory.limit, options.gpu_memory_utilization.value_or(memory.is_host ? 1 : kDefaultGpuShare));
}

std::int64_t working_bytes(const MemoryNeeds& needs, const DeviceMemory& memory) {
  return needs.buffer_bytes + needs.tower_bytes + needs.stranded_bytes + needs.weight_bytes / kWorkingShare +
         (memory.is_host ? kServerBytes : kGraphBytes);
}

std::int64_t usual_adapters_bytes(const LoraOptions& lora, const MemoryNeeds& needs) {
  constexpr int kUsualAdapters = 8;
  return usual_adapter_bytes(lora, needs) * lora.max_loras.value_or(kUsualAdapters);
}

std::int64_t gpu_cache_bytes(const EngineOptions& options, const MemoryNeeds& needs, std::int64_t left) {
  if (!options.lora.enabled) return left;
  return left - std::min(usual_adapters_bytes(options.lora, needs), left / (options.lora.max_loras ? 2 : 4));
}

// The host's memory has other users, so by default the cache takes half of what is left, unless one request and a few
// states need more.
std::int64_t host_cache_bytes(const EngineOptions& options, const MemoryNeeds& needs, std::int64_t left) {
  if (options.gpu_memory_utilization) return left;
  return std::clamp(one_request_bytes(needs, needs.max_model_len) + kFewStates * needs.bytes_per_state, left / 2,
                    share_of(left, 0.9));
}

// One for each sequence, a few snapshots for as many more, and one for each interval of the tokens that blocks hold.
std::int64_t useful_states(const EngineOptions& options, const MemoryNeeds& needs, std::int64_t blocks) {
  if (!options.enable_prefix_caching) return options.max_num_seqs;
  return std::int64_t{4} * options.max_num_seqs + blocks * options.block_size / needs.paging.snapshot_interval();
}

// Recurrent states take up to half of the cache. They give way to the longest request, but for a quarter if that may be
// shortened.
int states_within(const EngineOptions& options, const MemoryNeeds& needs, std::int64_t bytes, std::int64_t blocks) {
  if (needs.bytes_per_state == 0) return 0;
  const std::int64_t spare = bytes - one_request_bytes(needs, needs.max_model_len) + needs.bytes_per_state;
  const std::int64_t share = std::min(std::max(spare, may_shorten_context(options) ? bytes / 4 : 0), bytes / 2);
  return static_cast<int>(std::clamp<std::int64_t>(share / needs.bytes_per_state, 1,
                                                   std::min(useful_states(options, needs, blocks), kMostSlots)));
}

// The host's plan covers steps of the default size. Larger ones may never occur, so they are no reason to refuse.
void warn_of_large_steps(const EngineOptions& options, const MemoryNeeds& needs, std::int64_t slots,
                         std::int64_t spare) {
  const std::int64_t rows = std::min<std::int64_t>(largest_prompt_rows(options, needs.max_model_len, true), slots);
  const std::int64_t bytes = (rows - needs.buffer_rows) * (needs.buffer_bytes / needs.buffer_rows);
  if (bytes <= spare) return;
  log::warning(
      "a step of {} tokens needs {} more, and only {} is left beside the cache; lower --max-num-batched-tokens, and "
      "keep chunked prefill on",
      rows, describe_bytes(bytes), describe_bytes(spare));
}

}  // namespace

// A GPU's cache takes all that the buffers leave, so they must cover its largest step. The host's grow when they must.
StepRows planned_step_rows(const EngineOptions& options, int max_model_len, bool is_host) {
  constexpr int kRowsPerSequence = 4;  // With drafts.
  constexpr int kMostHostRows = 768;
  constexpr int kMostHostChunk = 8192;
  constexpr int kMostRows = 1 << 24;
  const int prompts = std::min(largest_prompt_rows(options, max_model_len, is_host), kMostRows);
  const int all = prompts + kRowsPerSequence * scheduler_options(options, is_host).max_sequences;
  return is_host ? StepRows{std::min(all, kMostHostRows), std::min(prompts, kMostHostChunk)} : StepRows{all, prompts};
}

bool is_cache_size_given(const EngineOptions& options) {
  return options.num_gpu_blocks_override || options.kv_cache_memory_bytes;
}

bool may_shorten_context(const EngineOptions& options) {
  return options.max_model_len == EngineOptions::kFitToCache ||
         (!options.max_model_len && !is_cache_size_given(options));
}

std::int64_t one_request_bytes(const MemoryNeeds& needs, int tokens) {
  const std::int64_t blocks = needs.paging.blocks_for(tokens) / needs.paging.groups() + 1;
  return needs.cache_bytes_per_token * needs.paging.block_size * blocks + needs.bytes_per_state;
}

std::int64_t room_beside_model(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory) {
  return std::min(allowed_bytes(options, memory), memory.available) - needs.weight_bytes - working_bytes(needs, memory);
}

std::int64_t wanted_room(const EngineOptions& options, const MemoryNeeds& needs, int tokens) {
  const std::int64_t cache = one_request_bytes(needs, tokens) + kFewStates * needs.bytes_per_state;
  return cache + (options.lora.enabled ? std::min(usual_adapters_bytes(options.lora, needs), cache) : 0);
}

CacheSize choose_cache_size(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory) {
  using Shortage = CacheSize::Shortage;
  const bool is_given = is_cache_size_given(options);
  CacheSize cache{.usable_bytes = std::min(allowed_bytes(options, memory), memory.available),
                  .working_bytes = working_bytes(needs, memory)};
  const std::int64_t left = room_beside_model(options, needs, memory);
  const std::int64_t block_bytes = needs.cache_bytes_per_token * options.block_size;
  std::int64_t blocks = 0;
  if (options.num_gpu_blocks_override) {
    blocks = *options.num_gpu_blocks_override;
    // Whoever asks for few blocks wants no more states than there can be sequences in them.
    cache.states =
        static_cast<int>(std::min<std::int64_t>(states_within(options, needs, left - blocks * block_bytes, blocks),
                                                kFewStates + std::min<std::int64_t>(blocks, options.max_num_seqs)));
  } else if (is_given || left > 0) {
    const std::int64_t per_request = (needs.max_model_len + options.block_size - 1) / options.block_size;
    const std::int64_t bytes = is_given         ? *options.kv_cache_memory_bytes
                               : memory.is_host ? host_cache_bytes(options, needs, left)
                                                : gpu_cache_bytes(options, needs, left);
    // Beyond every sequence at full length twice over, more would hardly help the prefix cache.
    blocks =
        std::min(bytes / block_bytes, is_given ? kMostSlots : 2 * per_request * std::max(options.max_num_seqs, 64));
    cache.states = states_within(options, needs, bytes, blocks);
    blocks = std::min(blocks, std::max<std::int64_t>(bytes - cache.states * needs.bytes_per_state, 0) / block_bytes);
  }
  const std::int64_t state_bytes = cache.states * needs.bytes_per_state;
  cache.bytes = blocks * block_bytes + state_bytes;
  if (left <= 0 || cache.bytes > left) {
    cache.shortage = left <= 0 ? Shortage::kModel : Shortage::kGivenCache;
    return cache;
  }

  blocks = std::clamp<std::int64_t>(blocks, 0, kMostSlots / options.block_size / needs.paging.groups());
  cache.blocks = static_cast<int>(blocks);
  cache.bytes = blocks * block_bytes + state_bytes;
  cache.adapter_bytes = memory.is_host ? (memory.available - needs.weight_bytes - cache.bytes) / 2 : left - cache.bytes;
  cache.max_model_len = needs.paging.longest_sequence(blocks * needs.paging.groups(), needs.max_model_len);
  if (cache.max_model_len < needs.max_model_len && (!may_shorten_context(options) || cache.max_model_len < 2))
    cache.shortage = Shortage::kOneRequest;
  return cache;
}

void warn_of_excess(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory,
                    const CacheSize& cache) {
  constexpr int kFewestStatesToCache = 4;
  if (cache.states > 0 && cache.states < kFewestStatesToCache && options.enable_prefix_caching) {
    log::warning(
        "There is room for only {} recurrent states, so requests will wait and seldom hit the prefix cache; lower "
        "--max-model-len, or quantize the weights",
        cache.states);
  }
  if (memory.is_host) {
    warn_of_large_steps(options, needs, std::int64_t{cache.blocks} * options.block_size,
                        memory.available - needs.weight_bytes - cache.working_bytes - cache.bytes);
  } else if (options.gpu_memory_utilization && !is_cache_size_given(options) &&
             allowed_bytes(options, memory) > memory.available) {
    log::warning("--gpu-memory-utilization asks for {}, but only the {} that is free is used",
                 describe_bytes(allowed_bytes(options, memory)), describe_bytes(memory.available));
  }
}

Residency::Limits choose_adapter_limits(const EngineOptions& options, const MemoryNeeds& needs,
                                        const CacheSize& cache) {
  const LoraOptions& lora = options.lora;
  const std::int64_t budget = std::max<std::int64_t>(cache.adapter_bytes, 0);
  const std::int64_t each = usual_adapter_bytes(lora, needs);
  const int resident = lora.max_cpu_loras.value_or(std::numeric_limits<int>::max());
  const auto fitting =
      static_cast<int>(std::clamp<std::int64_t>(budget / each, 1, std::min(options.max_num_seqs, resident)));
  return {lora.max_loras.value_or(fitting), resident, budget};
}

}  // namespace outrider
