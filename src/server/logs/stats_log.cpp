#include "server/logs/stats_log.h"

#include <string>
#include <utility>

#include "base/log.h"
#include "server/metrics/metrics.h"

namespace outrider::server {

void StatsLog::update(const EngineStats& stats) {
  constexpr std::chrono::seconds kPeriod{10};
  const Clock::time_point now = Clock::now();
  if (now - last_time_ < kPeriod) return;
  const double seconds = std::chrono::duration<double>(now - std::exchange(last_time_, now)).count();
  const EngineStats last = std::exchange(last_, stats);
  const auto added = [&](std::int64_t EngineStats::* counter) {
    return static_cast<double>(stats.*counter - last.*counter);
  };
  const double prompt_tokens = added(&EngineStats::prompt_tokens);
  const double generated_tokens = added(&EngineStats::generated_tokens);
  metrics_.record_throughput(prompt_tokens / seconds, generated_tokens / seconds);
  if (!writes_line_ || (prompt_tokens + generated_tokens == 0 && stats.running + stats.waiting == 0)) return;

  std::string line = fmt::format(
      "Prompt {:.1f} tokens/s, generation {:.1f} tokens/s, running {}, waiting {}, KV cache {:.1f}%",
      prompt_tokens / seconds, generated_tokens / seconds, stats.running, stats.waiting, 100 * stats.cache_usage);
  if (const double queries = added(&EngineStats::prefix_cache_queries); queries > 0) {
    line += fmt::format(", prefix cache hits {:.1f}%", 100 * added(&EngineStats::prefix_cache_hits) / queries);
  }
  if (const double preemptions = added(&EngineStats::preemptions); preemptions > 0) {
    line += fmt::format(", preemptions {}", preemptions);
  }
  if (const double drafted = added(&EngineStats::draft_tokens); drafted > 0) {
    const double accepted = added(&EngineStats::accepted_tokens);
    line += fmt::format(", draft acceptance {:.1f}% ({} of {} tokens), mean acceptance length {:.2f}",
                        100 * accepted / drafted, accepted, drafted, 1 + accepted / added(&EngineStats::drafts));
  }
  log::write(log::Level::kInfo, line);
}

}  // namespace outrider::server
