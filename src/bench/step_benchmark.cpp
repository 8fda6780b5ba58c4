#include "bench/step_benchmark.h"

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/rounding.h"
#include "base/stopwatch.h"
#include "bench/generation.h"
#include "bench/results.h"

namespace outrider::bench {
namespace {

SamplingParams greedy() { return {.temperature = 0, .ignore_eos = true, .detokenize = false}; }

}  // namespace

StepBenchmark::StepBenchmark(const EngineOptions& options) : engine_(options) {
  engine_.on_step([this](int /*tokens*/) {
    const std::scoped_lock lock(mutex_);
    step_ends_.push_back(Clock::now());
  });
}

bool StepBenchmark::holds(int streams, int length) const {
  const EngineInfo& info = engine_.info();
  return length <= info.max_model_len && streams * divide_up(length, info.block_size) <= info.cache_blocks;
}

Figure StepBenchmark::decode(int streams, int context, int reply, const std::shared_ptr<Adapter>& adapter) {
  Clock::time_point begin = Clock::time_point::min(), end = Clock::time_point::max();
  for (const OutputDelta& stream : run_together(prompts(streams, context, reply), greedy(), adapter)) {
    begin = std::max(begin, *stream.finish->first_token);
    end = std::min(end, stream.finish->finished);
  }
  std::vector<double> steps;
  {
    const std::scoped_lock lock(mutex_);
    for (std::size_t i = 1; i < step_ends_.size(); ++i) {
      if (step_ends_[i - 1] >= begin && step_ends_[i] <= end)
        steps.push_back(std::chrono::duration<double>(step_ends_[i] - step_ends_[i - 1]).count());
    }
  }
  if (steps.empty()) return {.rows = streams, .failure = "the first stream ended before the last began"};
  return {.rows = streams,
          .seconds = percentile(steps, 50),
          .bytes = step_bytes(engine_.info(), streams, context + reply / 2.0),
          .bandwidth = engine_.measure_bandwidth()};
}

Figure StepBenchmark::prompt(int length) {
  const std::vector<Prompt> one = prompts(1, length, 1);
  const Stopwatch stopwatch;
  run_together(one, greedy(), nullptr);
  return {.rows = length, .seconds = stopwatch.seconds()};
}

Figure StepBenchmark::digest(int streams, int context, int reply) {
  SamplingParams params = greedy();
  params.logprobs = 0;
  const OutputDelta first = run_together(prompts(streams, context, reply), params, nullptr).front();
  std::vector<float> values(first.tokens.begin(), first.tokens.end());
  for (const TokenLogprobs& position : first.logprobs) values.push_back(position.chosen.logprob);
  Figure figure{.rows = streams};
  figure.note_result(values);
  return figure;
}

std::vector<Prompt> StepBenchmark::prompts(int count, int length, int reply) const {
  std::mt19937 random;
  std::vector<Prompt> made(count);
  for (Prompt& prompt : made) prompt = {random_tokens(engine_.tokenizer(), length, random), reply};
  return made;
}

std::vector<OutputDelta> StepBenchmark::run_together(const std::vector<Prompt>& prompts, const SamplingParams& params,
                                                     const std::shared_ptr<Adapter>& adapter) {
  std::unique_lock lock(mutex_);
  step_ends_.clear();
  Generation generation(engine_, prompts, params, adapter);
  lock.unlock();
  return generation.wait();
}

}  // namespace outrider::bench
