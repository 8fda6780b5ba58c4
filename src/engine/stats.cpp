#include "engine/stats.h"

#include <algorithm>

namespace outrider {

EngineStats total_of(std::span<const EngineStats> replicas) {
  using Stats = EngineStats;
  Stats total = replicas.front();
  for (const Stats& other : replicas.subspan(1)) {
    const auto add = [&](auto... fields) { ((total.*fields += other.*fields), ...); };
    add(&Stats::running, &Stats::waiting, &Stats::cache_usage, &Stats::prompt_tokens, &Stats::generated_tokens,
        &Stats::preemptions, &Stats::prefix_cache_queries, &Stats::prefix_cache_hits, &Stats::steps, &Stats::barriers,
        &Stats::step_seconds, &Stats::parallel_seconds, &Stats::drafts, &Stats::draft_tokens, &Stats::accepted_tokens,
        &Stats::encoded_image_tokens, &Stats::offload_queries, &Stats::host_hits, &Stats::disk_hits);
    std::vector<std::int64_t>& accepted = total.accepted_tokens_by_position;
    accepted.resize(std::max(accepted.size(), other.accepted_tokens_by_position.size()));
    std::ranges::transform(other.accepted_tokens_by_position, accepted, accepted.begin(), std::plus());
    for (const auto names : {&Stats::running_adapters, &Stats::waiting_adapters}) {
      std::vector<std::string> both;
      std::ranges::set_union(total.*names, other.*names, std::back_inserter(both));
      total.*names = std::move(both);
    }
  }
  total.cache_usage /= static_cast<double>(replicas.size());
  return total;
}

}  // namespace outrider
