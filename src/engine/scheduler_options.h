#pragma once

#include <optional>

#include "outrider/options.h"

// The size of steps, for which memory is planned and within which the scheduler works.
namespace outrider {

// In a step that no stream is waiting for. A GPU needs more to fill its multiprocessors.
constexpr int default_prompt_rows(bool is_host) { return is_host ? 512 : 2048; }

// The device keeps a little for each.
inline constexpr int kMostRunning = 1 << 16;

struct SchedulerOptions {
  int max_sequences = 256;
  std::optional<int> max_rows;  // Empty paces steps by their time.
  bool chunk_prompts = true;
  int longest_chunk = 0;  // Zero is no limit.
  bool cache_prefixes = true;
  // Recomputes the last token of a cached prefix, for a proposer that needs its state.
  bool recompute_last_cached = false;
  int prompt_rows = default_prompt_rows(true);  // Without `max_rows`.
  int stages = 1;                               // So many steps are under way at once, and should be of one size.

  // That one sequence can get in a step.
  int most_prompt_rows() const;
};

SchedulerOptions scheduler_options(const EngineOptions& options, bool is_host);

}  // namespace outrider
