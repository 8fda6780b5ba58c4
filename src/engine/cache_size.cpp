#include "engine/cache_size.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/log.h"

namespace outrider {
namespace {

constexpr std::int64_t kMostSlots = std::int64_t{1} << 30;
// For activations, logits and the server: this much, and a share of the weights' size.
constexpr std::int64_t kWorkingBytes = std::int64_t{48} << 20;
constexpr std::int64_t kWorkingShare = 40;

std::int64_t share_of(std::int64_t bytes, double share) {
  return static_cast<std::int64_t>(static_cast<double>(bytes) * share);
}

// The host's memory has other users, so by default the cache takes half of what is left, unless one request needs more.
std::int64_t default_cache_bytes(const EngineOptions& options, const MemoryNeeds& needs, const HostMemory& memory,
                                 std::int64_t left) {
  if (options.gpu_memory_utilization) {
    return std::min(left, share_of(memory.limit, *options.gpu_memory_utilization) - (memory.available - left));
  }
  const std::int64_t one_request = needs.cache_bytes_per_token * (needs.max_model_len + options.block_size);
  return std::clamp(one_request, left / 2, share_of(left, 0.9));
}

}  // namespace

CacheSize choose_cache_size(const EngineOptions& options, const MemoryNeeds& needs, const HostMemory& memory) {
  const std::int64_t needed = needs.weight_bytes + needs.weight_bytes / kWorkingShare + kWorkingBytes;
  const std::int64_t left = memory.available - needed;
  if (left <= 0) {
    fail(
        "not enough memory: the model needs {} and only {} is available; raise the memory limit, or use a smaller "
        "model",
        describe_bytes(needed), describe_bytes(memory.available));
  }
  const std::int64_t block_bytes = needs.cache_bytes_per_token * options.block_size;
  const bool is_given = options.num_gpu_blocks_override || options.kv_cache_memory_bytes;
  std::int64_t blocks = 0;
  if (is_given) {
    blocks = options.num_gpu_blocks_override ? *options.num_gpu_blocks_override
                                             : *options.kv_cache_memory_bytes / block_bytes;
    if (blocks * block_bytes > left) {
      fail(
          "not enough memory: a cache of {} was asked for, and only {} is left beside the model; lower "
          "--kv-cache-memory-bytes or --num-gpu-blocks-override, or raise the memory limit",
          describe_bytes(blocks * block_bytes), describe_bytes(left));
    }
  } else {
    const std::int64_t per_request = (needs.max_model_len + options.block_size - 1) / options.block_size;
    // Beyond every sequence at full length twice over, more would hardly help the prefix cache.
    blocks = std::min(default_cache_bytes(options, needs, memory, left) / block_bytes,
                      2 * per_request * std::max(options.max_num_seqs, 64));
  }
  blocks = std::clamp<std::int64_t>(blocks, 0, kMostSlots / options.block_size);

  const auto capacity = static_cast<int>(blocks * options.block_size);
  if (capacity >= needs.max_model_len) return {static_cast<int>(blocks), needs.max_model_len};
  const bool may_shorten = options.max_model_len == EngineOptions::kFitToCache || (!options.max_model_len && !is_given);
  if (!may_shorten || capacity < 2) {
    fail(
        "the KV cache ({}) holds {} tokens, too few for one request of {}; lower --max-model-len, or give the cache "
        "more memory",
        describe_bytes(blocks * block_bytes), capacity, needs.max_model_len);
  }
  log::warning("the KV cache holds only {} tokens, so that is the longest request rather than {}", capacity,
               needs.max_model_len);
  return {static_cast<int>(blocks), capacity};
}

Residency::Limits choose_adapter_limits(const EngineOptions& options, const MemoryNeeds& needs,
                                        std::int64_t spare_bytes) {
  // Of a model's 16-bit size, an adapter on all its linear layers takes about this share for each rank.
  constexpr double kSharePerRank = 1e-3;
  constexpr int kUsualRank = 32;
  const LoraOptions& lora = options.lora;
  const std::int64_t budget = std::max<std::int64_t>(spare_bytes / 2, 0);
  const std::int64_t each = share_of(needs.weight_bytes, kSharePerRank * lora.max_rank.value_or(kUsualRank)) + 1;
  const int resident = lora.max_cpu_loras.value_or(std::numeric_limits<int>::max());
  const auto fitting =
      static_cast<int>(std::clamp<std::int64_t>(budget / each, 1, std::min(options.max_num_seqs, resident)));
  return {lora.max_loras.value_or(fitting), resident, budget};
}

}  // namespace outrider
