#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/generation/reply_format.h"
#include "server/service.h"
#include "server/traces/span.h"

namespace outrider::server {

class RejectionLog;
class RequestLog;
class Tracer;
struct SampleRecord;

// Those who want to hear what becomes of requests.
struct Observers {
  Metrics& metrics;
  const RequestLog& log;
  RejectionLog& rejections;
  Tracer* tracer;  // Null if traces are off.
};

// Counts what one call uses, and tells the observers.
class Ledger {
 public:
  Ledger(const Observers& observers, const Call& call, std::span<const Request> requests, int max_model_len);

  // As it goes to the engine. Only this method may run beside another.
  void record_prompt(int prompt) const;
  // The delta's index counts over all prompts. It never waits, so the engine's thread may call it.
  void record(const OutputDelta& delta);

  const Usage& usage(int choice) const { return choices_[choice].usage; }
  // A prompt counts once, whatever n is.
  Usage total_usage() const;

 private:
  struct Prompt {
    int max_tokens;
    float temperature;
    float top_p;
    int unfinished;
    int longest_sample = 0;
  };
  struct Choice {
    Usage usage;
    std::optional<Clock::time_point> last_token;
    std::string text;  // Only if replies are logged.
  };

  void record_end(int index, const Finish& finish);
  Span span_of(const SampleRecord& sample, const Prompt& prompt) const;

  const Observers& observers_;
  const std::string id_;
  const Clock::time_point arrived_;
  const TraceContext trace_;
  const int n_;
  std::vector<Prompt> prompts_;
  std::vector<Choice> choices_;
};

}  // namespace outrider::server
