#include "server/metrics/metrics.h"

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "server/metrics/engine_series.h"
#include "server/metrics/process.h"
#include "server/metrics/traffic.h"

namespace outrider::server {
namespace {

using Bounds = Histogram::BucketBoundaries;

Bounds first_token_bounds() {
  return {.001, .005, .01, .02, .04, .06, .08, .1, .25, .5, .75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560};
}

Bounds next_token_bounds() {
  return {.01, .025, .05, .075, .1, .15, .2, .3, .4, .5, .75, 1, 2.5, 5, 7.5, 10, 20, 40, 80};
}

Bounds request_bounds() {
  return {.3, .5, .8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680};
}

// 1, 2, 5, 10, 20, 50 and onward.
Bounds count_bounds(int limit) {
  Bounds bounds;
  for (std::int64_t decade = 1; decade <= limit; decade *= 10) {
    for (const int digit : {1, 2, 5}) {
      if (digit * decade <= limit) bounds.push_back(static_cast<double>(digit * decade));
    }
  }
  return bounds;
}

double seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

struct Metrics::Impl {
  static constexpr std::array kReasons{FinishReason::kStop, FinishReason::kLength, FinishReason::kAbort,
                                       FinishReason::kError, FinishReason::kRepetition};

  std::string model_name;
  Labels cache_config;
  int max_model_len;
  int max_loras;

  std::array<std::atomic<std::int64_t>, kReasons.size()> finished{};
  std::atomic<std::int64_t> rejections_for_requests = 0;
  std::atomic<std::int64_t> rejections_for_tokens = 0;
  std::atomic<std::int64_t> computed_prompt_tokens = 0;
  std::atomic<std::int64_t> cached_prompt_tokens = 0;
  std::atomic<double> prompt_rate = 0;
  std::atomic<double> generation_rate = 0;
  mutable std::mutex parsed_mutex;
  std::map<ParserRecord, std::int64_t> parsed;
  Traffic traffic;
  Histogram first_token{first_token_bounds()};
  Histogram next_token{next_token_bounds()};
  Histogram time_per_token{next_token_bounds()};
  Histogram total_time{request_bounds()};
  Histogram queue_time{request_bounds()};
  Histogram prefill_time{request_bounds()};
  Histogram decode_time{request_bounds()};
  Histogram inference_time{request_bounds()};
  Histogram prompt_tokens{count_bounds(max_model_len)};
  Histogram computed_tokens{count_bounds(max_model_len)};
  Histogram generated_tokens{count_bounds(max_model_len)};
  Histogram longest_sample{count_bounds(max_model_len)};
  Histogram max_tokens{count_bounds(max_model_len)};
  Histogram preemptions{Bounds{1, 2, 3, 4, 5, 10, 20}};
  Histogram n{count_bounds(20)};
  Histogram step_tokens{Bounds{1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384}};

  void add_counts(Scrape& out) const;
  void add_histograms(Scrape& out) const;
  std::string scrape_front_end() const;
};

Metrics::Metrics(const std::string& model_name, const EngineInfo& info, const EngineOptions& options)
    : impl_(new Impl{.model_name = model_name,
                     .cache_config = {{"block_size", std::to_string(info.block_size)},
                                      {"cache_dtype", options.kv_cache_dtype},
                                      {"enable_prefix_caching", options.enable_prefix_caching ? "True" : "False"},
                                      {"num_gpu_blocks", std::to_string(info.cache_blocks)}},
                     .max_model_len = info.max_model_len,
                     .max_loras = info.max_loras}) {}

Metrics::~Metrics() = default;

const Traffic& Metrics::traffic() const { return impl_->traffic; }

void Metrics::record_rejection(QueueLimit limit) {
  ++(limit == QueueLimit::kTokens ? impl_->rejections_for_tokens : impl_->rejections_for_requests);
}

void Metrics::record_parser(const ParserRecord& record) {
  const std::scoped_lock lock(impl_->parsed_mutex);
  ++impl_->parsed[record];
}

void Metrics::record_throughput(double prompt_rate, double generation_rate) {
  impl_->prompt_rate = prompt_rate;
  impl_->generation_rate = generation_rate;
}

void Metrics::record_step(int tokens) { impl_->step_tokens.Observe(tokens); }

void Metrics::record_prompt(int n, int max_tokens) {
  impl_->n.Observe(n);
  impl_->max_tokens.Observe(max_tokens);
}

void Metrics::record_prefill(int prompt_tokens, int cached_tokens) {
  impl_->computed_prompt_tokens += prompt_tokens - cached_tokens;
  impl_->cached_prompt_tokens += cached_tokens;
}

void Metrics::record_first_token(Clock::duration since_arrival) { impl_->first_token.Observe(seconds(since_arrival)); }

void Metrics::record_next_token(Clock::duration since_last) { impl_->next_token.Observe(seconds(since_last)); }

void Metrics::record_sample(const SampleRecord& sample) {
  const Finish& finish = sample.finish;
  ++impl_->finished.at(static_cast<std::size_t>(finish.reason));
  impl_->prompt_tokens.Observe(sample.prompt_tokens);
  impl_->computed_tokens.Observe(sample.prompt_tokens - sample.cached_tokens);
  impl_->generated_tokens.Observe(sample.generated_tokens);
  impl_->preemptions.Observe(finish.preemptions);
  impl_->total_time.Observe(seconds(finish.finished - sample.arrived));
  if (!finish.first_scheduled) return;
  impl_->queue_time.Observe(seconds(*finish.first_scheduled - finish.arrived));
  impl_->inference_time.Observe(seconds(finish.finished - *finish.first_scheduled));
  if (!finish.first_token) return;
  const double decode_time = seconds(finish.finished - *finish.first_token);
  impl_->prefill_time.Observe(seconds(*finish.first_token - *finish.first_scheduled));
  impl_->decode_time.Observe(decode_time);
  if (sample.generated_tokens > 1) impl_->time_per_token.Observe(decode_time / (sample.generated_tokens - 1));
}

void Metrics::record_longest_sample(int generated_tokens) { impl_->longest_sample.Observe(generated_tokens); }

std::string Metrics::scrape(const EngineStats& stats, std::span<const AdapterRegistry::Entry> adapters) const {
  Scrape out("vllm:", {{"engine", "0"}, {"model_name", impl_->model_name}});
  add_engine_series(out, stats);
  if (impl_->max_loras > 0) add_adapter_series(out, stats, impl_->max_loras, adapters);
  impl_->add_counts(out);
  impl_->add_histograms(out);
  return out.text() + impl_->scrape_front_end() + impl_->traffic.scrape() + scrape_process();
}

void Metrics::Impl::add_counts(Scrape& out) const {
  out.gauge("cache_config_info", "The cache's settings, as labels.", 1, cache_config);
  for (const FinishReason reason : kReasons) {
    out.counter("request_success_total", "Samples that have ended.",
                finished.at(static_cast<std::size_t>(reason)).load(),
                {{"finished_reason", std::string(name_of(reason))}});
  }
  const std::int64_t cached = cached_prompt_tokens;
  out.counter("prompt_tokens_cached_total", "Prompt tokens that were not computed again.", cached);
  for (const auto& [source, count] : {std::pair{"local_compute", computed_prompt_tokens.load()},
                                      {"local_cache_hit", cached},
                                      {"external_kv_transfer", 0}}) {
    out.counter("prompt_tokens_by_source_total", "Prompt tokens, by where they came from.", count,
                {{"source", source}});
  }
  out.gauge("avg_prompt_throughput_toks_per_s", "Prompt tokens a second, of late.", prompt_rate.load());
  out.gauge("avg_generation_throughput_toks_per_s", "Generated tokens a second, of late.", generation_rate.load());
}

void Metrics::Impl::add_histograms(Scrape& out) const {
  out.histogram("time_to_first_token_seconds", "From a request's arrival to its first token.", first_token);
  for (const char* name : {"inter_token_latency_seconds", "time_per_output_token_seconds"}) {
    out.histogram(name, "Between two steps that add to a reply.", next_token);
  }
  out.histogram("request_time_per_output_token_seconds", "A reply's mean time per token.", time_per_token);
  out.histogram("e2e_request_latency_seconds", "From a request's arrival to its end.", total_time);
  for (const char* name : {"request_queue_time_seconds", "time_in_queue_requests"}) {
    out.histogram(name, "Time waiting for the first step.", queue_time);
  }
  out.histogram("request_prefill_time_seconds", "From the first step to the first token.", prefill_time);
  out.histogram("request_decode_time_seconds", "From the first token to the last.", decode_time);
  out.histogram("request_inference_time_seconds", "From the first step to the last token.", inference_time);
  out.histogram("request_prompt_tokens", "Tokens in a prompt.", prompt_tokens);
  out.histogram("request_prefill_kv_computed_tokens", "Tokens in a prompt that were not cached.", computed_tokens);
  out.histogram("request_generation_tokens", "Tokens in a reply.", generated_tokens);
  out.histogram("request_max_num_generation_tokens", "Tokens in a prompt's longest reply.", longest_sample);
  out.histogram("request_params_max_tokens", "The max_tokens of a request.", max_tokens);
  for (const char* name : {"request_params_n", "request_params_best_of"}) out.histogram(name, "The n of a request.", n);
  out.histogram("request_num_preemptions", "The times that a sample was evicted.", preemptions);
  out.histogram("iteration_tokens_total", "Tokens in a step.", step_tokens);
}

// These never reach an engine, so they lack its label.
std::string Metrics::Impl::scrape_front_end() const {
  Scrape out("vllm:", {{"model_name", model_name}});
  for (const auto& [reason, count] : {std::pair{"max_num_queued_reqs", rejections_for_requests.load()},
                                      {"max_num_queued_tokens", rejections_for_tokens.load()}}) {
    out.counter("admission_rejections_total", "Requests turned away by a full queue.", count, {{"reason", reason}});
  }
  const std::scoped_lock lock(parsed_mutex);
  for (const char* api : {"chat_completions", "responses", "other"}) {
    for (const bool is_streamed : {false, true}) {
      for (const bool has_calls : {false, true}) {
        const auto found = parsed.find({api, is_streamed, has_calls});
        out.counter("tool_call_parser_invocations_total", "Replies that were searched for tool calls.",
                    found == parsed.end() ? 0 : found->second,
                    {{"mode", is_streamed ? "streaming" : "non_streaming"},
                     {"outcome", has_calls ? "tool_call" : "no_tool_call"},
                     {"request_type", api}});
      }
    }
  }
  return out.text();
}

}  // namespace outrider::server
