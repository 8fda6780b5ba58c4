#pragma once

#include <memory>
#include <span>
#include <string>

#include "outrider/engine.h"
#include "server/adapter_registry.h"

namespace outrider::server {

class Traffic;

// One sample that has ended.
struct SampleRecord {
  const Finish& finish;
  Clock::time_point arrived;  // At the server, so before tokenizing.
  int prompt_tokens;
  int cached_tokens;
  int generated_tokens;
};

// One reply that was searched for tool calls.
struct ParserRecord {
  std::string_view api;
  bool is_streamed = false;
  bool has_calls = false;

  auto operator<=>(const ParserRecord&) const = default;
};

// vLLM's Prometheus metrics, under their current and their retired names. Safe to use from any thread.
class Metrics {
 public:
  Metrics(const std::string& model_name, const EngineInfo& info, const EngineOptions& options);
  ~Metrics();

  const Traffic& traffic() const;

  enum class QueueLimit : std::uint8_t { kRequests, kTokens };
  void record_rejection(QueueLimit limit);
  void record_parser(const ParserRecord& record);
  // In tokens a second.
  void record_throughput(double prompt_rate, double generation_rate);
  void record_step(int tokens);
  void record_prompt(int n, int max_tokens);
  // Once for a prompt, whatever n is.
  void record_prefill(int prompt_tokens, int cached_tokens);
  void record_first_token(Clock::duration since_arrival);
  void record_next_token(Clock::duration since_last);
  void record_sample(const SampleRecord& sample);
  // Once all samples of a prompt have ended.
  void record_longest_sample(int generated_tokens);

  // In Prometheus's text format.
  std::string scrape(const EngineStats& stats, std::span<const AdapterRegistry::Entry> adapters) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace outrider::server
