#include "server/metrics.h"

#include <fmt/format.h>
#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <atomic>
#include <vector>

#include "server/openai_format.h"
#include "server/service.h"

namespace outrider::server {
namespace {

using prometheus::Histogram;
using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;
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

double ratio(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

// The series of one scrape. Those of one name must be added one after another.
class Scrape {
 public:
  explicit Scrape(const std::string& model_name) : labels_{{"engine", "0"}, {"model_name", model_name}} {}

  void gauge(const char* name, const char* help, double value, const Labels& labels = {}) {
    add(name, help, MetricType::Gauge, {.label = labels, .gauge = {value}});
  }

  void counter(const char* name, const char* help, std::int64_t value, const Labels& labels = {}) {
    add(name, help, MetricType::Counter, {.label = labels, .counter = {static_cast<double>(value)}});
  }

  void histogram(const char* name, const char* help, const Histogram& histogram) {
    add(name, help, MetricType::Histogram, histogram.Collect());
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  void add(const char* name, const char* help, MetricType type, prometheus::ClientMetric series) {
    const std::string full_name = std::string("vllm:") + name;
    if (families_.empty() || families_.back().name != full_name) families_.push_back({full_name, help, type});
    series.label.insert(series.label.begin(), labels_.begin(), labels_.end());
    families_.back().metric.push_back(std::move(series));
  }

  Labels labels_;
  std::vector<prometheus::MetricFamily> families_;
};

void add_engine_series(Scrape& out, const EngineStats& stats) {
  out.gauge("num_requests_running", "Sequences in the running batch.", stats.running);
  out.gauge("num_requests_waiting", "Sequences waiting to run.", stats.waiting);
  for (const char* name : {"kv_cache_usage_perc", "gpu_cache_usage_perc"}) {
    out.gauge(name, "The share of the KV cache in use, from 0 to 1.", stats.cache_usage);
  }
  out.counter("prompt_tokens_total", "Prompt tokens processed.", stats.prompt_tokens);
  out.counter("generation_tokens_total", "Tokens generated.", stats.generated_tokens);
  out.counter("num_preemptions_total", "Sequences evicted for lack of cache.", stats.preemptions);
  for (const char* name : {"prefix_cache_queries_total", "gpu_prefix_cache_queries_total"}) {
    out.counter(name, "Tokens looked up in the prefix cache.", stats.prefix_cache_queries);
  }
  for (const char* name : {"prefix_cache_hits_total", "gpu_prefix_cache_hits_total"}) {
    out.counter(name, "Tokens found in the prefix cache.", stats.prefix_cache_hits);
  }
  out.gauge("gpu_prefix_cache_hit_rate", "The share of tokens found in the prefix cache.",
            ratio(stats.prefix_cache_hits, stats.prefix_cache_queries));
}

void add_speculation_series(Scrape& out, const EngineStats& stats) {
  out.counter("spec_decode_num_drafts_total", "Drafts verified.", stats.drafts);
  out.counter("spec_decode_num_draft_tokens_total", "Tokens drafted.", stats.draft_tokens);
  out.counter("spec_decode_num_accepted_tokens_total", "Drafted tokens accepted.", stats.accepted_tokens);
  for (std::size_t position = 0; position < stats.accepted_tokens_by_position.size(); ++position) {
    out.counter("spec_decode_num_accepted_tokens_per_pos_total", "Drafted tokens accepted, by place in the draft.",
                stats.accepted_tokens_by_position[position], {{"position", std::to_string(position)}});
  }
  const std::int64_t emitted = stats.accepted_tokens + stats.drafts;
  out.counter("spec_decode_num_emitted_tokens_total", "Tokens from steps that verified a draft.", emitted);
  out.gauge("spec_decode_draft_acceptance_rate", "The share of drafted tokens accepted.",
            ratio(stats.accepted_tokens, stats.draft_tokens));
  out.gauge("spec_decode_efficiency", "Tokens emitted, as a share of what perfect drafts would give.",
            ratio(emitted, stats.draft_tokens + stats.drafts));
}

void add_adapter_series(Scrape& out, const EngineStats& stats, int max_loras,
                        std::span<const AdapterRegistry::Entry> adapters) {
  out.gauge("lora_requests_info", "The adapters in use, as labels. The value is the Unix time.",
            static_cast<double>(unix_time()),
            {{"max_lora", std::to_string(max_loras)},
             {"running_lora_adapters", fmt::format("{}", fmt::join(stats.running_adapters, ","))},
             {"waiting_lora_adapters", fmt::format("{}", fmt::join(stats.waiting_adapters, ","))}});
  const auto add = [&](const char* name, const char* help, std::int64_t DraftCounts::* counter) {
    for (const AdapterRegistry::Entry& entry : adapters) {
      const DraftCounts counts = entry.adapter->draft_counts();
      if (counts.drafts > 0) out.counter(name, help, counts.*counter, {{"lora_name", entry.adapter->source().name}});
    }
  };
  add("lora_spec_decode_num_drafts_total", "Drafts verified, by adapter.", &DraftCounts::drafts);
  add("lora_spec_decode_num_draft_tokens_total", "Tokens drafted, by adapter.", &DraftCounts::draft_tokens);
  add("lora_spec_decode_num_accepted_tokens_total", "Drafted tokens accepted, by adapter.",
      &DraftCounts::accepted_tokens);
}

}  // namespace

struct Metrics::Impl {
  static constexpr std::array kReasons{FinishReason::kStop, FinishReason::kLength, FinishReason::kAbort,
                                       FinishReason::kError, FinishReason::kRepetition};

  std::string model_name;
  Labels cache_config;
  int max_model_len;
  int max_loras;

  std::array<std::atomic<std::int64_t>, kReasons.size()> finished{};
  Histogram first_token{first_token_bounds()};
  Histogram next_token{next_token_bounds()};
  Histogram time_per_token{next_token_bounds()};
  Histogram total_time{request_bounds()};
  Histogram queue_time{request_bounds()};
  Histogram prefill_time{request_bounds()};
  Histogram decode_time{request_bounds()};
  Histogram inference_time{request_bounds()};
  Histogram prompt_tokens{count_bounds(max_model_len)};
  Histogram generated_tokens{count_bounds(max_model_len)};
  Histogram longest_sample{count_bounds(max_model_len)};
  Histogram max_tokens{count_bounds(max_model_len)};
  Histogram n{count_bounds(20)};
  Histogram step_tokens{Bounds{1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384}};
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

void Metrics::record_step(int tokens) { impl_->step_tokens.Observe(tokens); }

void Metrics::record_prompt(int n, int max_tokens) {
  impl_->n.Observe(n);
  impl_->max_tokens.Observe(max_tokens);
}

void Metrics::record_first_token(Clock::duration since_arrival) { impl_->first_token.Observe(seconds(since_arrival)); }

void Metrics::record_next_token(Clock::duration since_last) { impl_->next_token.Observe(seconds(since_last)); }

void Metrics::record_sample(const SampleRecord& sample) {
  const Finish& finish = sample.finish;
  ++impl_->finished.at(static_cast<std::size_t>(finish.reason));
  impl_->prompt_tokens.Observe(sample.prompt_tokens);
  impl_->generated_tokens.Observe(sample.generated_tokens);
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
  const Impl& all = *impl_;
  Scrape out(all.model_name);
  add_engine_series(out, stats);
  add_speculation_series(out, stats);
  if (all.max_loras > 0) add_adapter_series(out, stats, all.max_loras, adapters);
  out.gauge("cache_config_info", "The cache's settings, as labels.", 1, all.cache_config);
  for (const FinishReason reason : Impl::kReasons) {
    out.counter("request_success_total", "Samples that have ended.", all.finished.at(static_cast<std::size_t>(reason)),
                {{"finished_reason", std::string(name_of(reason))}});
  }
  out.histogram("time_to_first_token_seconds", "From a request's arrival to its first token.", all.first_token);
  for (const char* name : {"inter_token_latency_seconds", "time_per_output_token_seconds"}) {
    out.histogram(name, "Between two steps that add to a reply.", all.next_token);
  }
  out.histogram("request_time_per_output_token_seconds", "A reply's mean time per token.", all.time_per_token);
  out.histogram("e2e_request_latency_seconds", "From a request's arrival to its end.", all.total_time);
  out.histogram("request_queue_time_seconds", "Time waiting for the first step.", all.queue_time);
  out.histogram("request_prefill_time_seconds", "From the first step to the first token.", all.prefill_time);
  out.histogram("request_decode_time_seconds", "From the first token to the last.", all.decode_time);
  out.histogram("request_inference_time_seconds", "From the first step to the last token.", all.inference_time);
  out.histogram("request_prompt_tokens", "Tokens in a prompt.", all.prompt_tokens);
  out.histogram("request_generation_tokens", "Tokens in a reply.", all.generated_tokens);
  out.histogram("request_max_num_generation_tokens", "Tokens in a prompt's longest reply.", all.longest_sample);
  out.histogram("request_params_max_tokens", "The max_tokens of a request.", all.max_tokens);
  out.histogram("request_params_n", "The n of a request.", all.n);
  out.histogram("iteration_tokens_total", "Tokens in a step.", all.step_tokens);
  return out.text();
}

}  // namespace outrider::server
