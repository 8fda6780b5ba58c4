#include "server/generation/ledger.h"

#include <algorithm>
#include <utility>

#include "server/logs/request_log.h"
#include "server/metrics/metrics.h"
#include "server/traces/tracer.h"

namespace outrider::server {

Ledger::Ledger(const Observers& observers, const Call& call, std::span<const Request> requests, int max_model_len)
    : observers_(observers),
      id_(call.id),
      arrived_(call.request.arrived),
      trace_(observers.tracer != nullptr ? read_trace_context(call.request) : TraceContext{}),
      n_(requests.front().params.n) {
  for (const Request& request : requests) {
    const SamplingParams& params = request.params;
    const int size = static_cast<int>(request.prompt.size());
    const int room = max_model_len - size;
    prompts_.push_back({std::min(params.max_tokens.value_or(room), room), params.temperature, params.top_p, n_});
    choices_.insert(choices_.end(), n_, {.usage = {.prompt_tokens = size}});
  }
}

void Ledger::record_prompt(int prompt) const { observers_.metrics.record_prompt(n_, prompts_[prompt].max_tokens); }

void Ledger::record(const OutputDelta& delta) {
  Metrics& metrics = observers_.metrics;
  Choice& choice = choices_[delta.index];
  Usage& usage = choice.usage;
  usage.completion_tokens += std::ssize(delta.tokens);
  usage.cached_tokens = std::max<std::int64_t>(usage.cached_tokens, delta.cached_prompt_tokens);
  // With max_tokens of zero, a prompt is computed and yields no token.
  const bool is_computed = !delta.tokens.empty() || (delta.finish && delta.finish->reason == FinishReason::kLength);
  if (is_computed && !choice.last_token && delta.index % n_ == 0) {
    metrics.record_prefill(static_cast<int>(usage.prompt_tokens), static_cast<int>(usage.cached_tokens));
  }
  if (!delta.tokens.empty()) {
    const Clock::time_point now = Clock::now();
    choice.last_token ? metrics.record_next_token(now - *choice.last_token)
                      : metrics.record_first_token(now - arrived_);
    choice.last_token = now;
  }
  if (observers_.log.wants_replies()) choice.text += delta.text;
  if (delta.finish) record_end(delta.index, *delta.finish);
}

void Ledger::record_end(int index, const Finish& finish) {
  Usage& usage = choices_[index].usage;
  usage.accepted_draft_tokens = finish.accepted_draft_tokens;
  usage.rejected_draft_tokens = finish.rejected_draft_tokens;
  if (finish.first_scheduled && finish.first_token) {
    usage.timings = Timings{.queue = *finish.first_scheduled - finish.arrived,
                            .prefill = *finish.first_token - *finish.first_scheduled,
                            .decode = finish.finished - *finish.first_token};
  }
  const SampleRecord sample{finish, arrived_, static_cast<int>(usage.prompt_tokens),
                            static_cast<int>(usage.cached_tokens), static_cast<int>(usage.completion_tokens)};
  observers_.metrics.record_sample(sample);
  observers_.log.write_reply(id_, index, std::move(choices_[index].text), finish.reason);

  Prompt& prompt = prompts_[index / n_];
  prompt.longest_sample = std::max(prompt.longest_sample, sample.generated_tokens);
  if (--prompt.unfinished == 0) observers_.metrics.record_longest_sample(prompt.longest_sample);
  if (observers_.tracer != nullptr && trace_.is_sampled) observers_.tracer->add(span_of(sample, prompt));
}

Span Ledger::span_of(const SampleRecord& sample, const Prompt& prompt) const {
  constexpr std::size_t kLongestId = 256;
  const Finish& finish = sample.finish;
  Span span{.name = "llm_request",
            .context = trace_,
            .began = arrived_,
            .ended = finish.finished,
            .failed = finish.reason == FinishReason::kError,
            .attributes = {{"gen_ai.request.id", id_.substr(0, kLongestId)},
                           {"gen_ai.request.max_tokens", prompt.max_tokens},
                           {"gen_ai.request.n", n_},
                           {"gen_ai.request.temperature", prompt.temperature},
                           {"gen_ai.request.top_p", prompt.top_p},
                           {"gen_ai.usage.prompt_tokens", sample.prompt_tokens},
                           {"gen_ai.usage.completion_tokens", sample.generated_tokens}}};
  using Moment = std::optional<Clock::time_point>;
  const auto add_time = [&](std::string_view name, Moment from, Moment to) {
    if (from && to) span.attributes.push_back({name, std::chrono::duration<double>(*to - *from).count()});
  };
  add_time("gen_ai.latency.e2e", arrived_, finish.finished);
  add_time("gen_ai.latency.time_to_first_token", arrived_, finish.first_token);
  add_time("gen_ai.latency.time_in_queue", finish.arrived, finish.first_scheduled);
  add_time("gen_ai.latency.time_in_model_prefill", finish.first_scheduled, finish.first_token);
  add_time("gen_ai.latency.time_in_model_decode", finish.first_token, finish.finished);
  add_time("gen_ai.latency.time_in_model_inference", finish.first_scheduled, finish.finished);
  return span;
}

Usage Ledger::total_usage() const {
  Usage total;
  for (int i = 0; i < std::ssize(choices_); ++i) {
    const Usage& usage = choices_[i].usage;
    if (i % n_ == 0) {
      total.prompt_tokens += usage.prompt_tokens;
      total.cached_tokens += usage.cached_tokens;
    }
    total.completion_tokens += usage.completion_tokens;
    total.accepted_draft_tokens += usage.accepted_draft_tokens;
    total.rejected_draft_tokens += usage.rejected_draft_tokens;
  }
  if (choices_.size() == 1) total.timings = choices_.front().usage.timings;
  return total;
}

}  // namespace outrider::server
