#include "engine/loading/cache_size.h"

#include <algorithm>
#include <limits>

#include "base/host.h"
#include "base/log.h"
#include "engine/scheduler_options.h"

namespace outrider {
namespace {

constexpr std::int64_t kMostSlots = std::int64_t{1} << 30;
// On the host, for activations and the server: this much, and a share of the weights' size.
constexpr std::int64_t kWorkingBytes = std::int64_t{48} << 20;
constexpr std::int64_t kWorkingShare = 40;
constexpr double kDefaultGpuShare = 0.92;

std::int64_t share_of(std::int64_t bytes, double share) {
  return static_cast<std::int64_t>(static_cast<double>(bytes) * share);
}

std::int64_t usual_adapter_bytes(const LoraOptions& lora, const MemoryNeeds& needs) {
  // Of a model's 16-bit size, an adapter on all its linear layers takes about this share for each rank.
  constexpr double kSharePerRank = 1e-3;
  constexpr int kUsualRank = 32;
  return share_of(needs.weight_bytes, kSharePerRank * lora.max_rank.value_or(kUsualRank)) + 1;
}

std::int64_t logit_bytes(const MemoryNeeds& needs) {
  return std::int64_t{sizeof(float)} * kMostLogitRows * needs.vocab_size;
}

// With a large vocabulary they outweigh the rest of a small model's working memory.
std::int64_t host_logit_bytes(const EngineOptions& options, const MemoryNeeds& needs) {
  const bool has_draft = !options.speculation.model.empty();
  return logit_bytes(needs) * (1 + (has_draft ? 1 : 0) + (options.tensor_parallel_size > 1 ? 2 : 0));
}

std::int64_t largest_prompt_rows(const EngineOptions& options, const MemoryNeeds& needs, bool is_host) {
  return std::max(options.max_num_batched_tokens.value_or(default_prompt_rows(is_host)),
                  options.enable_chunked_prefill ? 0 : needs.max_model_len);
}

// A GPU's cache takes all that this leaves, so it must cover the largest step, on each rank. The host's rule covers
// graphs and kernels, and the rounding of allocations.
std::int64_t largest_step_bytes(const EngineOptions& options, const MemoryNeeds& needs) {
  constexpr int kRowsPerSequence = 4;  // With drafts.
  constexpr int kLogitCopies = 5;      // The model's, a proposer's, the ranks' parts, and two for selecting.
  const std::int64_t rows =
      std::int64_t{options.max_num_seqs} * kRowsPerSequence + largest_prompt_rows(options, needs, false);
  return rows * needs.row_bytes + kLogitCopies * logit_bytes(needs);
}

// As in vLLM, a share of the device's whole memory, whatever else uses it. A virtual GPU or a shared one may have less
// than that free.
std::int64_t allowed_bytes(const EngineOptions& options, const DeviceMemory& memory) {
  if (is_cache_size_given(options)) return memory.limit;
  return share_of(memory.limit, options.gpu_memory_utilization.value_or(memory.is_host ? 1 : kDefaultGpuShare));
}

std::int64_t gpu_cache_bytes(const EngineOptions& options, const MemoryNeeds& needs, std::int64_t left) {
  constexpr int kUsualAdapters = 8;
  if (!options.lora.enabled) return left;
  const std::int64_t each = usual_adapter_bytes(options.lora, needs);
  return left -
         std::min(each * options.lora.max_loras.value_or(kUsualAdapters), left / (options.lora.max_loras ? 2 : 4));
}

// The host's memory has other users, so by default the cache takes half of what is left, unless one request needs more.
std::int64_t host_cache_bytes(const EngineOptions& options, const MemoryNeeds& needs, std::int64_t left) {
  if (options.gpu_memory_utilization) return left;
  return std::clamp(one_request_bytes(needs, needs.max_model_len), left / 2, share_of(left, 0.9));
}

std::int64_t working_bytes(const EngineOptions& options, const MemoryNeeds& needs, bool is_host) {
  const std::int64_t step =
      is_host ? host_logit_bytes(options, needs) : largest_step_bytes(options, needs) * options.tensor_parallel_size;
  return needs.weight_bytes / kWorkingShare + kWorkingBytes + step;
}

// The host's plan covers steps of the default size. Larger ones may never occur, so they are no reason to refuse.
void warn_of_large_steps(const EngineOptions& options, const MemoryNeeds& needs, std::int64_t slots,
                         std::int64_t spare) {
  const std::int64_t rows = std::min(largest_prompt_rows(options, needs, true), slots);
  const std::int64_t bytes = (rows - default_prompt_rows(true)) * needs.row_bytes;
  if (bytes <= spare) return;
  log::warning(
      "a step of {} tokens needs {} more, and only {} is left beside the cache; lower --max-num-batched-tokens, and "
      "keep chunked prefill on",
      rows, describe_bytes(bytes), describe_bytes(spare));
}

}  // namespace

bool is_cache_size_given(const EngineOptions& options) {
  return options.num_gpu_blocks_override || options.kv_cache_memory_bytes;
}

bool may_shorten_context(const EngineOptions& options) {
  return options.max_model_len == EngineOptions::kFitToCache ||
         (!options.max_model_len && !is_cache_size_given(options));
}

std::int64_t one_request_bytes(const MemoryNeeds& needs, int tokens) {
  const std::int64_t blocks = needs.paging.blocks_for(tokens) / needs.paging.groups() + 1;
  return needs.cache_bytes_per_token * needs.paging.block_size * blocks;
}

CacheSize choose_cache_size(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory) {
  using Shortage = CacheSize::Shortage;
  const bool is_given = is_cache_size_given(options);
  CacheSize cache{.usable_bytes = std::min(allowed_bytes(options, memory), memory.available),
                  .working_bytes = working_bytes(options, needs, memory.is_host)};
  // For the cache and adapters.
  const std::int64_t left = cache.usable_bytes - needs.weight_bytes - cache.working_bytes;
  const std::int64_t block_bytes = needs.cache_bytes_per_token * options.block_size;
  std::int64_t blocks = 0;
  if (is_given) {
    blocks = options.num_gpu_blocks_override ? *options.num_gpu_blocks_override
                                             : *options.kv_cache_memory_bytes / block_bytes;
  } else if (left > 0) {
    const std::int64_t per_request = (needs.max_model_len + options.block_size - 1) / options.block_size;
    const std::int64_t bytes =
        memory.is_host ? host_cache_bytes(options, needs, left) : gpu_cache_bytes(options, needs, left);
    // Beyond every sequence at full length twice over, more would hardly help the prefix cache.
    blocks = std::min(bytes / block_bytes, 2 * per_request * std::max(options.max_num_seqs, 64));
  }
  cache.bytes = blocks * block_bytes;
  if (left <= 0 || cache.bytes > left) {
    cache.shortage = left <= 0 ? Shortage::kModel : Shortage::kGivenCache;
    return cache;
  }

  blocks = std::clamp<std::int64_t>(blocks, 0, kMostSlots / options.block_size / needs.paging.groups());
  cache.blocks = static_cast<int>(blocks);
  cache.bytes = blocks * block_bytes;
  cache.adapter_bytes = memory.is_host ? (memory.available - needs.weight_bytes - cache.bytes) / 2 : left - cache.bytes;
  cache.max_model_len = needs.paging.longest_sequence(blocks * needs.paging.groups(), needs.max_model_len);
  if (cache.max_model_len < needs.max_model_len && (!may_shorten_context(options) || cache.max_model_len < 2))
    cache.shortage = Shortage::kOneRequest;
  return cache;
}

void warn_of_excess(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory,
                    const CacheSize& cache) {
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
