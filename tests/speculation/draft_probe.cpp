// Runs requests on an engine for the Python tests, and prints each reply with the guesses that were drafted for it.
//
//   draft_probe <<< '{"options": {KEYWORD: VALUE, ...}, "waves": [[REQUEST, ...], ...]}'
//
// A wave starts when the one before it has ended. Its requests arrive one step apart, so every run batches them alike,
// and they need different seeds, by which their guesses are told apart.

#include <deque>
#include <iostream>
#include <latch>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "device/open_device.h"
#include "engine/admission.h"
#include "engine/step_loop.h"
#include "outrider/option_table.h"
#include "watched_device.h"

namespace outrider {
namespace {

Request read_request(const Json& given) {
  Request request{.prompt = given.at("prompt").get<std::vector<TokenId>>()};
  SamplingParams& params = request.params;
  params.max_tokens = given.at("max_tokens").get<int>();
  params.seed = given.at("seed").get<int>();
  params.temperature = given.value("temperature", 0.0F);
  params.presence_penalty = given.value("presence_penalty", 0.0F);
  params.speculation = given.value("speculation", true);
  params.ignore_eos = true;
  if (given.contains("allowed")) params.allowed_token_ids = given["allowed"].get<std::vector<TokenId>>();
  return request;
}

class Probe {
 public:
  explicit Probe(const EngineOptions& options)
      : loaded_(options, std::make_unique<Executor>(std::make_unique<WatchedDevice>(
                             open_device({}), [this](const auto& guess) { note_guess(guess); }))),
        admission_(loaded_, options),
        loop_(loaded_, options) {
    loop_.on_step([this](int /*rows*/) { add_next(); });
  }

  void run_wave(const Json& requests) {
    std::latch& unfinished = waves_.emplace_back(std::ssize(requests));
    for (const Json& request : requests) {
      Json& reply = replies_.emplace_back(Json{{"tokens", request.at("prompt")}, {"guesses", Json::array()}});
      arrivals_.push_back(admission_.admit(read_request(request), [&](const OutputDelta& delta) {
        note_delta(reply, delta);
        if (delta.finish) unfinished.count_down();
      }));
      by_seed_[arrivals_.back().front()->sampler.describe({}).seed] = &reply;
    }
    add_next();
    unfinished.wait();
  }

  Json report() const {
    return {{"method", loaded_.info.speculation},
            {"weight_bytes", loaded_.info.weight_bytes},
            {"cache_bytes", loaded_.info.cache_bytes},
            {"preemptions", loop_.stats().preemptions},
            {"replies", replies_}};
  }

 private:
  void add_next() {
    if (arrivals_.empty()) return;
    auto sequences = std::move(arrivals_.front());
    arrivals_.pop_front();
    loop_.add(std::move(sequences));
  }

  void note_guess(const WatchedDevice::Guess& guess) {
    Json& reply = *by_seed_.at(guess.seed);
    reply["guesses"].push_back({{"position", guess.position},
                                {"depth", guess.depth},
                                {"token", guess.token},
                                {"batch", guess.batch},
                                {"confidence_logit", guess.confidence_logit},
                                {"logits", guess.logits}});
  }

  static void note_delta(Json& reply, const OutputDelta& delta) {
    for (const TokenId token : delta.tokens) reply["tokens"].push_back(token);
    if (!reply.contains("cached")) reply["cached"] = delta.cached_prompt_tokens;
    if (!delta.finish) return;
    reply["accepted"] = delta.finish->accepted_draft_tokens;
    reply["rejected"] = delta.finish->rejected_draft_tokens;
    reply["error"] = delta.finish->error;
  }

  std::deque<std::latch> waves_;
  std::deque<Json> replies_;
  std::map<std::uint64_t, Json*> by_seed_;
  LoadedModel loaded_;
  Admission admission_;
  std::deque<std::vector<std::unique_ptr<Sequence>>> arrivals_;
  StepLoop loop_;
};

}  // namespace
}  // namespace outrider

int main() {
  const auto job = outrider::Json::parse(std::cin);
  try {
    outrider::Probe probe(outrider::parse_keywords(job.at("options")).engine);
    for (const auto& wave : job.at("waves")) probe.run_wave(wave);
    std::cout << probe.report() << '\n';
  } catch (const outrider::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
