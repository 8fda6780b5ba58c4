#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/stopwatch.h"
#include "bench/benchmarks.h"
#include "bench/generation.h"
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
    const std::vector<OutputDelta> replies = Generation(engine, prompts, params).wait();
    const Finish& last =
        *std::ranges::max_element(replies, {}, [](const OutputDelta& reply) { return reply.finish->finished; })->finish;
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
    const double reading = step_bytes(engine.info(), batch * params.n, input_length + output_length / 2.0) / seconds;
    const double limit = engine.measure_bandwidth();
    fmt::print(
        "Median time per output token: {:.2f} ms, which at one token a step moves the weights and the cache at {:.1f} "
        "GB/s, {:.0f}% of {:.1f}\n",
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
  Generation(engine, prompts, params, adapter).wait();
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
