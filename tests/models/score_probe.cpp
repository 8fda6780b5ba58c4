// Loads one model after another for the Python tests, and scores a prompt with each. A line in is a line out:
//
//   {"options": {KEYWORD: VALUE, ...}, "prompt": [ID, ...]}  ->  {"scores": [...], "context": N} or {"error": "..."}
//
// Without a prompt, nothing is loaded, and the answer has the completed "config" in place of the scores.

#include <future>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "engine/loading/served_config.h"
#include "outrider/engine.h"
#include "outrider/option_table.h"

namespace outrider {
namespace {

Json answer(const Json& job) {
  const EngineOptions options = parse_keywords(job.at("options")).engine;
  if (!job.contains("prompt")) {
    const ServedConfig served = read_served_config(options.model, options);
    return {{"config", served.settings.json()}, {"context", served.max_model_len}};
  }
  Json scores = Json::array();
  std::promise<void> finished;
  Engine engine(options);
  const Request request{.prompt = job["prompt"].get<std::vector<TokenId>>(),
                        .params = {.max_tokens = 0, .prompt_logprobs = 0, .detokenize = false}};
  engine.submit(request, [&](const OutputDelta& delta) {
    for (const TokenLogprobs& token : delta.prompt_logprobs) scores.push_back(token.chosen.logprob);
    if (delta.finish) finished.set_value();
  });
  finished.get_future().wait();
  return {{"scores", scores}, {"context", engine.info().max_model_len}};
}

}  // namespace
}  // namespace outrider

int main() {
  using outrider::Json;
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << outrider::answer(Json::parse(line)) << '\n';
    } catch (const outrider::Error& error) {
      std::cout << Json{{"error", error.what()}} << '\n';
    }
    std::cout.flush();
  }
}
