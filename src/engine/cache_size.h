#pragma once

#include <cstdint>

#include "cache/paging.h"
#include "device/device.h"
#include "lora/residency.h"
#include "outrider/options.h"

namespace outrider {

struct MemoryNeeds {
  std::int64_t weight_bytes = 0;
  std::int64_t cache_bytes_per_token = 0;
  Paging paging;
  int max_model_len = 0;       // As asked for, or else the model's own.
  std::int64_t row_bytes = 0;  // Of one row's activations.
  int vocab_size = 0;
};

struct CacheSize {
  int blocks = 0;                  // In each group of layers, if all held as many.
  int max_model_len = 0;           // Shorter than asked for only where the options allow that.
  std::int64_t adapter_bytes = 0;  // What it leaves for adapters.
};

// `memory` is as it stands before the weights are loaded. Throws Error if the weights or one request would not fit.
CacheSize choose_cache_size(const EngineOptions& options, const MemoryNeeds& needs, const DeviceMemory& memory);

Residency::Limits choose_adapter_limits(const EngineOptions& options, const MemoryNeeds& needs, const CacheSize& cache);

}  // namespace outrider
