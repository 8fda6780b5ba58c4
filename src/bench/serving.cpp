#include <atomic>
#include <ctime>
#include <limits>
#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "base/error.h"
#include "base/host.h"
#include "base/parse_json.h"
#include "base/stopwatch.h"
#include "bench/benchmarks.h"
#include "bench/results.h"
#include "bench/workload.h"
#include "checkpoint/model_source.h"
#include "client/remote_client.h"
#include "text/load_tokenizer.h"

// A load client for any server of the OpenAI API.
namespace outrider::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMostConnections = 2048;

// One streamed request. Times are in seconds from its start.
class Exchange {
 public:
  void run(const std::string& url, const std::string& body) {
    try {
      client::RemoteClient server(url, environment("OPENAI_API_KEY").value_or(""));
      clock_ = {};
      const client::Reply reply = server.send("", body, {.on_event = [this](std::string_view data) { receive(data); }});
      if (!reply.succeeded()) error = client::describe_failure(reply.body);
    } catch (const Error& failure) {
      error = failure.what();
    }
    if (error.empty() && chunk_times.empty()) error = "the reply was empty";
  }

  std::vector<double> chunk_times;
  int prompt_tokens = 0;
  int output_tokens = 0;
  std::string error;

 private:
  void receive(std::string_view data) {
    const Json event = try_parse_json(data);
    if (!event.is_object()) return;
    if (event.contains("error")) error = client::describe_failure(data);
    if (event.contains("choices") && !event["choices"].empty()) chunk_times.push_back(clock_.seconds());
    const auto read_usage = [&](const char* pointer, int& count) {
      if (const Json::json_pointer place(pointer); event.contains(place) && event[place].is_number())
        count = event[place].get<int>();
    };
    read_usage("/usage/prompt_tokens", prompt_tokens);
    read_usage("/usage/completion_tokens", output_tokens);
  }

  Stopwatch clock_;
};

struct Load {
  double rate;
  double burstiness;
  int concurrency;
};

std::vector<Exchange> send_all(const std::string& url, const std::vector<std::string>& bodies, const Load& load,
                               std::mt19937& random) {
  std::vector<Clock::time_point> arrivals{Clock::now()};
  while (arrivals.size() < bodies.size()) {
    const double gap =
        std::isinf(load.rate) ? 0 : std::gamma_distribution(load.burstiness, 1 / (load.rate * load.burstiness))(random);
    arrivals.push_back(arrivals.back() +
                       std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(gap)));
  }
  std::vector<Exchange> exchanges(bodies.size());
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> clients;
  while (clients.size() < std::min<std::size_t>(bodies.size(), load.concurrency)) {
    clients.emplace_back([&] {
      for (std::size_t index = next++; index < bodies.size(); index = next++) {
        std::this_thread::sleep_until(arrivals[index]);
        exchanges[index].run(url, bodies[index]);
      }
    });
  }
  clients.clear();
  return exchanges;
}

std::vector<double> read_ranks(const std::string& text) {
  std::vector<double> ranks;
  std::istringstream items(text);
  for (std::string item; std::getline(items, item, ',');) {
    char* end = nullptr;
    ranks.push_back(std::strtod(item.c_str(), &end));
    if (*end != '\0' || !(ranks.back() >= 0 && ranks.back() <= 100))
      fail("--metric-percentiles takes numbers from 0 to 100, not '{}'", item);
  }
  return ranks;
}

// Under the names that vLLM's result files have.
Json summarize(const std::vector<Exchange>& exchanges, double seconds, const std::vector<double>& ranks) {
  std::map<std::string, std::vector<double>> times;
  double completed = 0;
  double inputs = 0;
  double outputs = 0;
  for (const Exchange& exchange : exchanges) {
    if (!exchange.error.empty()) continue;
    const std::vector<double>& chunks = exchange.chunk_times;
    ++completed;
    inputs += exchange.prompt_tokens;
    outputs += exchange.output_tokens;
    times["ttft"].push_back(chunks.front());
    times["e2el"].push_back(chunks.back());
    if (exchange.output_tokens > 1)
      times["tpot"].push_back((chunks.back() - chunks.front()) / (exchange.output_tokens - 1));
    for (std::size_t i = 1; i < chunks.size(); ++i) times["itl"].push_back(chunks[i] - chunks[i - 1]);
  }
  if (completed == 0) fail("every request failed: {:.400}", exchanges.front().error);
  Json result{{"completed", completed},
              {"failed", static_cast<double>(exchanges.size()) - completed},
              {"duration", seconds},
              {"total_input_tokens", inputs},
              {"total_output_tokens", outputs},
              {"request_throughput", completed / seconds},
              {"output_throughput", outputs / seconds},
              {"total_token_throughput", (inputs + outputs) / seconds}};
  for (const std::string name : {"ttft", "tpot", "itl", "e2el"}) {
    result["mean_" + name + "_ms"] = 1e3 * mean(times[name]);
    result["median_" + name + "_ms"] = 1e3 * percentile(times[name], 50);
    for (const double rank : ranks) result[fmt::format("p{}_{}_ms", rank, name)] = 1e3 * percentile(times[name], rank);
  }
  return result;
}

}  // namespace

void serve(std::span<const std::string> arguments) {
  Flags flags(arguments);
  const std::string model = flags.text({"model"}, "", "The model's Hub id or folder");
  const std::string name = flags.text({"served-model-name"}, "", "Its name on the server, if that differs");
  const std::string tokenizer_name = flags.text({"tokenizer"}, "", "Where its tokenizer is, if that differs");
  const std::string host = flags.text({"host"}, "127.0.0.1", "The server's host");
  const int port = flags.count({"port"}, 8000, 1, "The server's port");
  const std::string base_url = flags.text({"base-url"}, "", "Replaces the host and the port");
  const std::string backend = flags.text({"backend"}, "openai", "openai, vllm or openai-chat");
  const std::string endpoint =
      flags.text({"endpoint"}, backend == "openai-chat" ? "/v1/chat/completions" : "/v1/completions", "The route");
  const Workload workload(flags);
  const Load load{flags.number({"request-rate"}, std::numeric_limits<double>::infinity(), 1e-6, "Requests a second"),
                  flags.number({"burstiness"}, 1, 1e-3, "The shape of their gaps; 1 is a Poisson process"),
                  flags.count({"max-concurrency"}, kMostConnections, 1, "Open requests")};
  Json shared{{"model", name.empty() ? model : name},
              {"temperature", flags.number({"temperature"}, 0, 0, "Of sampling")},
              {"top_p", flags.number({"top-p"}, 1, 0, "Of sampling")},
              {"ignore_eos", flags.is_set("ignore-eos", "Every reply runs to its full length")},
              {"stream", true},
              {"stream_options", {{"include_usage", true}}}};
  std::mt19937 random(flags.count({"seed"}, 0, 0, "Of the prompts and the gaps"));
  const std::vector<std::string> adapters = flags.list("lora-modules", "Adapters that the requests take turns to use");
  const std::vector<double> ranks = read_ranks(flags.text({"metric-percentiles"}, "99", "Separated by commas"));
  flags.text({"percentile-metrics"}, "", "All of ttft, tpot, itl and e2el are always given");
  const bool save = flags.is_set("save-result", "Write the result as JSON");
  const std::filesystem::path folder = flags.text({"result-dir"}, ".", "Into this folder");
  const std::string file = flags.text({"result-filename"}, "", "Under this name");
  if (flags.show_help(
          "serve --model MODEL [OPTIONS]\n\nSends load to a running server, with the key in OPENAI_API_KEY."))
    return;
  flags.refuse_the_rest();
  if (model.empty()) fail("--model is needed, for its tokenizer");

  const auto tokenizer = load_tokenizer(
      ModelSource(tokenizer_name.empty() ? model : tokenizer_name, {.is_for_description = true}).folder());
  std::vector<std::string> bodies;
  for (const Prompt& prompt : workload.prompts(*tokenizer, random)) {
    shared["max_tokens"] = prompt.output_length;
    if (!adapters.empty()) shared["model"] = adapters[bodies.size() % adapters.size()];
    if (endpoint.ends_with("chat/completions")) {
      shared["messages"] = Json::array({{{"role", "user"}, {"content", tokenizer->decode(prompt.tokens, {})}}});
    } else {
      shared["prompt"] = prompt.tokens;
    }
    bodies.push_back(shared.dump());
  }
  const Stopwatch stopwatch;
  const auto exchanges = send_all((base_url.empty() ? fmt::format("http://{}:{}", host, port) : base_url) + endpoint,
                                  bodies, load, random);
  const Json result = summarize(exchanges, stopwatch.seconds(), ranks);
  for (const auto& entry : result.items()) fmt::print("{:<28}{:>12.2f}\n", entry.key(), entry.value().get<double>());
  if (save)
    write_result(folder / (file.empty() ? fmt::format("bench-serve-{}.json", std::time(nullptr)) : file), result);
}

}  // namespace outrider::bench
