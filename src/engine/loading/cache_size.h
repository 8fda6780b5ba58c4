#pragma once

#include <cstdint>
#include <string>

#include "cache/paging.h"
#include "device/device.h"
#include "lora/residency.h"
#include "models/placement.h"
#include "outrider/options.h"

namespace outrider {

struct MemoryNeeds {
  std::int64_t weight_bytes = 0;
  std::int64_t draft_bytes = 0;   // The draft's part of those.
  std::int64_t unseen_bytes = 0;  // How much more they may turn out to take, once they are downloaded.
  std::string weight_format;
  std::int64_t cache_bytes_per_token = 0;
  std::int64_t bytes_per_state = 0;  // Of the recurrent layers.
  Paging paging;
  int max_model_len = 0;          // As asked for, or else the model's own.
  std::int64_t buffer_bytes = 0;  // As the runners will allocate them.
  int buffer_rows = 0;
  std::int64_t tower_bytes = 0;  // For the images that are being encoded, and the cache of the results.
  Placement placement;
  std::int64_t offloaded_bytes = 0;  // What the experts on the host would add to `weight_bytes`.
  std::int64_t host_bytes = 0;       // What they take there.
  bool fills_host = false;           // Whether more of them would go there if there were room.
  std::int64_t stranded_bytes = 0;   // That some stages have left when the cache has filled another.
};

struct CacheSize {
  // The first thing for which there is no room.
  enum class Shortage : std::uint8_t { kNone, kModel, kGivenCache, kOneRequest };

  Shortage shortage = Shortage::kNone;
  std::int64_t usable_bytes = 0;   // Of the device's memory.
  std::int64_t working_bytes = 0;  // What the model needs beside its weights and the cache.
  std::int64_t bytes = 0;
  int blocks = 0;  // In each group of layers, if all held as many.
  int states = 0;
  int max_model_len = 0;           // The longest request that it holds, up to the one asked for.
  std::int64_t adapter_bytes = 0;  // What it leaves for adapters.
};

// The largest step that buffers are allocated for.
struct StepRows {
  int all = 0;
  int of_prompts = 0;
};

StepRows planned_step_rows(const EngineOptions& options, int max_model_len, bool is_host);

bool is_cache_size_given(const EngineOptions& options);
// Whether the longest request may be shorter than the model's own, if the cache holds no more.
bool may_shorten_context(const EngineOptions& options);
// A plan must leave room for a request of this length, unless the options or the model ask for another.
inline constexpr int kUsefulContext = 4096;
std::int64_t one_request_bytes(const MemoryNeeds& needs, int tokens);

// For the cache and adapters.
std::int64_t room_beside_model(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory);
// What a GPU needs of that for its cache to hold a request of `tokens`.
std::int64_t wanted_room(const EngineOptions& options, const MemoryNeeds& needs, int tokens);

// `memory` is as it stands before the weights are loaded.
CacheSize choose_cache_size(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory);
// Logs the options that ask for more than the plan has.
void warn_of_excess(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory,
                    const CacheSize& cache);

Residency::Limits choose_adapter_limits(const EngineOptions& options, const MemoryNeeds& needs, const CacheSize& cache);

}  // namespace outrider
