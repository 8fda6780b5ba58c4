#include <condition_variable>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/stopwatch.h"
#include "bench/benchmarks.h"
#include "bench/results.h"
#include "bench/workload.h"
#include "outrider/engine.h"

// The benchmarks that run an engine in this process.
namespace outrider::bench {
namespace {

SamplingParams read_sampling(Flags& flags) {
  return {.n = flags.count({"n"}, 1, 1, "Samples of each prompt"),
          .ignore_eos = true,
          .detokenize = !flags.is_set("disable-detokenize", "Leave replies as token ids")};
}

// Returns how each sample ended.
std::vector<Finish> generate(Engine& engine, const std::vector<Prompt>& prompts, const SamplingParams& params,
                             const std::shared_ptr<Adapter>& adapter = {}) {
  std::vector<Request> requests;
  for (const Prompt& prompt : prompts) {
    requests.push_back({.prompt = prompt.tokens, .params = params, .adapter = adapter});
    requests.back().params.max_tokens = prompt.output_length;
    engine.validate(requests.back());
    // The engine would shorten the reply, and the figures would count tokens that were never made.
    if (std::ssize(prompt.tokens) + prompt.output_length > engine.info().max_model_len) {
      fail("{} input and {} output tokens exceed the model's maximum context length of {}", prompt.tokens.size(),
           prompt.output_length, engine.info().max_model_len);
    }
  }
  std::mutex mutex;
  std::condition_variable ended;
  std::vector<Finish> finishes;
  for (Request& request : requests) {
    engine.submit(std::move(request), [&](OutputDelta delta) {
      if (!delta.finish) return;
      const std::scoped_lock lock(mutex);
      finishes.push_back(std::move(*delta.finish));
      ended.notify_one();
    });
  }
  std::unique_lock lock(mutex);
  ended.wait(lock, [&] { return finishes.size() == prompts.size() * params.n; });
  for (const Finish& finish : finishes) {
    if (finish.reason == FinishReason::kError) fail("{}", finish.error);
  }
  return finishes;
}

void print_step_profile(const EngineStats& stats) {
  const auto steps = static_cast<double>(stats.steps);
  fmt::print("Steps: {}, with {:.0f} barriers each and {:.1f}% of their time on one thread\n", stats.steps,
             static_cast<double>(stats.barriers) / steps, 100 * (1 - stats.parallel_seconds / stats.step_seconds));
}

}  // namespace

void latency(std::span<const std::string> arguments) {
  Flags flags(arguments);
  const int input_length = flags.count({"input-len"}, 32, 1, "Tokens in a prompt");
  const int output_length = flags.count({"output-len"}, 128, 1, "Tokens in a reply");
  const int batch = flags.count({"batch-size"}, 8, 1, "Prompts in the batch");
  const int warmups = flags.count({"num-iters-warmup"}, 10, 0, "Batches that are not timed");
  const int iterations = flags.count({"num-iters"}, 30, 1, "Batches that are");
  const SamplingParams params = read_sampling(flags);
  const std::string output = flags.text({"output-json"}, "", "A file for the result");
  if (flags.show_help("latency --model MODEL [OPTIONS]\n\nTimes one batch from start to end. It also takes the options "
                      "of `outrider serve`."))
    return;

  Engine engine(flags.engine_options({"--no-enable-prefix-caching"}));
  std::mt19937 random;
  std::vector<double> latencies;
  std::vector<double> token_seconds;
  for (int iteration = -warmups; iteration < iterations; ++iteration) {
    std::vector<Prompt> prompts;
    for (int i = 0; i < batch; ++i)
      prompts.push_back({random_tokens(engine.tokenizer(), input_length, random), output_length});
    const Stopwatch stopwatch;
    const Finish last = generate(engine, prompts, params).back();
    if (iteration < 0) continue;
    latencies.push_back(stopwatch.seconds());
    if (output_length > 1)
      token_seconds.push_back(std::chrono::duration<double>(last.finished - *last.first_token).count() /
                              (output_length - 1));
  }

  Json result{{"avg_latency", mean(latencies)}, {"latencies", latencies}};
  fmt::print("Avg latency: {:.4f} seconds\n", mean(latencies));
  for (const int rank : {10, 25, 50, 75, 90, 99}) {
    result["percentiles"][std::to_string(rank)] = percentile(latencies, rank);
    fmt::print("{}% percentile latency: {:.4f} seconds\n", rank, percentile(latencies, rank));
  }
  if (const double seconds = percentile(token_seconds, 50); seconds > 0) {
    const double reading = static_cast<double>(engine.info().step_weight_bytes) / seconds;
    const double limit = engine.measure_bandwidth();
    fmt::print(
        "Median time per output token: {:.2f} ms, which at one token a step reads the weights at {:.1f} GB/s, {:.0f}% "
        "of {:.1f}\n",
        1e3 * seconds, reading / 1e9, 100 * reading / limit, limit / 1e9);
  }
  print_step_profile(engine.stats());
  write_result(output, result);
}

void throughput(std::span<const std::string> arguments) {
  Flags flags(arguments);
  const Workload workload(flags);
  const SamplingParams params = read_sampling(flags);
  const std::string lora = flags.text({"lora-path"}, "", "An adapter for every request");
  const std::string backend = flags.text({"backend"}, "vllm", "Only for vLLM's command lines");
  const std::string output = flags.text({"output-json"}, "", "A file for the result");
  if (flags.show_help("throughput --model MODEL [OPTIONS]\n\nSubmits all prompts at once. It also takes the options of "
                      "`outrider serve`."))
    return;
  if (!backend.starts_with("vllm")) fail("--backend {} is not supported; leave it out", backend);

  EngineOptions options = flags.engine_options({});
  options.lora.enabled |= !lora.empty();
  Engine engine(options);
  const std::shared_ptr<Adapter> adapter = lora.empty() ? nullptr : engine.open_adapter({lora, lora}, true);
  std::mt19937 random(options.seed.value_or(0));
  const std::vector<Prompt> prompts = workload.prompts(engine.tokenizer(), random);
  const Stopwatch stopwatch;
  generate(engine, prompts, params, adapter);
  const double seconds = stopwatch.seconds();

  const EngineStats stats = engine.stats();
  const std::int64_t tokens = stats.prompt_tokens + stats.generated_tokens;
  const auto per_second = [&](auto count) { return static_cast<double>(count) / seconds; };
  fmt::print("Throughput: {:.2f} requests/s, {:.2f} total tokens/s, {:.2f} output tokens/s\n",
             per_second(prompts.size()), per_second(tokens), per_second(stats.generated_tokens));
  fmt::print("Total num prompt tokens:  {}\nTotal num output tokens:  {}\n", stats.prompt_tokens,
             stats.generated_tokens);
  print_step_profile(stats);
  write_result(output, {{"elapsed_time", seconds},
                        {"num_requests", prompts.size()},
                        {"total_num_tokens", tokens},
                        {"requests_per_second", per_second(prompts.size())},
                        {"tokens_per_second", per_second(tokens)}});
}

}  // namespace outrider::bench
