#include "server/openai/timings.h"

namespace outrider::server {

void write_timings(JsonWriter& json, const Usage& usage) {
  if (!usage.timings) {
    json.field("metrics", nullptr);
    return;
  }
  using Milliseconds = std::chrono::duration<double, std::milli>;
  using Seconds = std::chrono::duration<double>;
  const auto [queue, prefill, decode] = *usage.timings;
  const auto tokens = static_cast<double>(usage.completion_tokens);
  json.key("metrics").begin_object();
  json.field("time_to_first_token_ms", Milliseconds(prefill).count());
  json.field("generation_time_ms", Milliseconds(decode).count());
  json.field("queue_time_ms", Milliseconds(queue).count());
  json.key("mean_itl_ms");
  tokens > 1 ? json.value(Milliseconds(decode).count() / (tokens - 1)) : json.value(nullptr);
  json.field("tokens_per_second", tokens / Seconds(prefill + decode).count()).end_object();
}

}  // namespace outrider::server
