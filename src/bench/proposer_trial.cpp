#include "bench/proposer_trial.h"

#include <algorithm>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>
#include <span>

#include "base/error.h"
#include "base/log.h"
#include "base/parse_json.h"
#include "base/stopwatch.h"
#include "outrider/engine.h"

namespace outrider::bench {
namespace {

double ratio(double dividend, double divisor) { return divisor > 0 ? dividend / divisor : 0; }
double rate(const Tally& tally) { return ratio(static_cast<double>(tally.tokens), tally.seconds); }
double decoding_rate(const Tally& tally) {
  return ratio(static_cast<double>(tally.tokens - tally.replies), tally.decoding_seconds);
}

// Makes requests of prompts, as the server would.
class RequestMaker {
 public:
  RequestMaker(Engine& engine, const TrialSettings& settings)
      : engine_(engine),
        settings_(settings),
        adapter_(settings.adapter.empty() ? nullptr : engine.open_adapter({settings.adapter, settings.adapter}, true)),
        tokenizer_(adapter_ ? adapter_->tokenizer() : engine.tokenizer()),
        template_(adapter_ ? adapter_->chat_template() : engine.chat_template()),
        is_chat_(can_chat(template_)) {}

  // Throws InvalidRequest if the prompt does not suit the model.
  Request make(const Json& body, std::int64_t seed) const {
    Request request{.prompt = encode(body), .params = engine_.info().default_params, .adapter = adapter_};
    const int room = engine_.info().max_model_len - static_cast<int>(request.prompt.size());
    request.params.max_tokens = std::clamp(room, 1, settings_.output_length);
    request.params.temperature = settings_.temperature;
    request.params.seed = seed;
    engine_.validate(request);
    return request;
  }

 private:
  static bool can_chat(const ChatTemplate& chat_template) {
    const Json greeting = Json::array({Json{{"role", "user"}, {"content", "Hello"}}});
    try {
      return !chat_template.render({.messages = &greeting}).empty();
    } catch (const InvalidRequest& error) {
      log::warning("Prompts are continued as plain text, because the model cannot chat: {}", error.what());
      return false;
    }
  }

  std::vector<TokenId> encode(const Json& body) const {
    const auto part = [&](const char* key) { return body.contains(key) ? &body.at(key) : nullptr; };
    if (const Json* raw = part("prompt"))
      return tokenizer_.encode(raw->get<std::string>(), body.value("add_special_tokens", true));
    const Json& messages = body.at("messages");
    const ChatInput chat{.messages = &messages,
                         .tools = part("tools"),
                         .documents = part("documents"),
                         .kwargs = part("chat_template_kwargs")};
    if (is_chat_) return tokenizer_.encode(template_.render(chat), false);
    std::string text;
    for (const Json& message : messages) text += (text.empty() ? "" : "\n\n") + message["content"].get<std::string>();
    return tokenizer_.encode(text, true);
  }

  const Engine& engine_;
  const TrialSettings& settings_;
  std::shared_ptr<Adapter> adapter_;
  const Tokenizer& tokenizer_;
  const ChatTemplate& template_;
  bool is_chat_;
};

// The first usable prompt in each of equal stretches of the file, which is often sorted by kind. A repeated one
// is passed over, because suffix decoding would know its reply.
std::vector<Request> sample_requests(Engine& engine, const TrialSettings& settings, std::int64_t seed,
                                     const std::vector<std::string>& prompts) {
  const RequestMaker maker(engine, settings);
  const std::int64_t size = std::ssize(prompts);
  const std::int64_t stretches = std::min<std::int64_t>(settings.prompts, size);
  std::vector<Request> requests;
  std::set<std::vector<TokenId>> seen;
  std::vector<std::string> refusals;
  for (std::int64_t stretch = 0; stretch < stretches; ++stretch) {
    for (std::int64_t i = stretch * size / stretches; i < (stretch + 1) * size / stretches; ++i) {
      try {
        Request request = maker.make(parse_json(prompts[i], "a prompt"), seed ^ i);
        if (!seen.insert(request.prompt).second) continue;
        requests.push_back(std::move(request));
        break;
      } catch (const InvalidRequest& error) {
        refusals.emplace_back(error.what());
      }
    }
  }
  if (requests.empty()) fail("none of the prompts suits the model. The first: {}", refusals.front());
  if (!refusals.empty())
    log::warning("Passed over {} of the prompts. The first: {}", refusals.size(), refusals.front());
  return requests;
}

// One way to answer. Each has a salt of its own, so that it finds nothing of another's in the prefix cache or in
// suffix decoding's memory.
struct Side {
  const char* salt;
  bool speculation;
};

using Replies = std::vector<std::vector<TokenId>>;

// Keeps `concurrency` requests running until all have ended.
Replies answer(Engine& engine, std::span<const Request> requests, Side side, int concurrency, Tally& tally) {
  std::mutex mutex;
  std::condition_variable ended;
  int running = 0;
  std::vector<OutputDelta> outputs(requests.size());
  const auto wait_until_below = [&](int limit) {
    std::unique_lock lock(mutex);
    ended.wait(lock, [&] { return running < limit; });
    ++running;
  };
  const Stopwatch stopwatch;
  for (std::size_t i = 0; i < requests.size(); ++i) {
    Request request = requests[i];
    request.cache_salt = side.salt;
    request.params.speculation = side.speculation;
    wait_until_below(concurrency);
    engine.submit(std::move(request), [&, i](OutputDelta delta) {
      outputs[i].append(std::move(delta));
      if (!outputs[i].finish) return;
      const std::scoped_lock lock(mutex);
      --running;
      ended.notify_one();
    });
  }
  wait_until_below(1);
  tally.seconds += stopwatch.seconds();

  Replies replies;
  for (OutputDelta& output : outputs) {
    const Finish& finish = *output.finish;
    if (finish.reason == FinishReason::kError) fail("{}", finish.error);
    ++tally.replies;
    tally.tokens += std::ssize(output.tokens);
    tally.decoding_seconds +=
        std::chrono::duration<double>(finish.finished - finish.first_token.value_or(finish.finished)).count();
    replies.push_back(std::move(output.tokens));
  }
  return replies;
}

// Brings the weights into memory, and lets the engine learn what steps cost and how good the guesses are.
void warm_up(Engine& engine, const std::vector<Request>& requests, int concurrency) {
  constexpr int kLongestReply = 64;
  const auto count = std::min<std::ptrdiff_t>(std::ssize(requests), std::max(concurrency, 2));
  std::vector<Request> few(requests.begin(), requests.begin() + count);
  for (Request& request : few) request.params.max_tokens = std::min(*request.params.max_tokens, kLongestReply);
  Tally ignored;
  answer(engine, few, {"warm-up", true}, concurrency, ignored);
}

void run_round(Engine& engine, std::span<const Request> requests, const TrialSettings& settings, bool plain_first,
               Trial& trial) {
  Replies plain;
  const auto answer_plainly = [&] {
    if (settings.with_plain) plain = answer(engine, requests, {"plain", false}, settings.concurrency, trial.plain);
  };
  if (plain_first) answer_plainly();
  const Replies drafted = answer(engine, requests, {"drafted", true}, settings.concurrency, trial.drafted);
  if (!plain_first) answer_plainly();
  for (std::size_t i = 0; i < plain.size(); ++i) trial.different_replies += plain[i] != drafted[i] ? 1 : 0;
}

void count_drafts(const EngineStats& before, const EngineStats& after, Trial& trial) {
  trial.drafts = after.drafts - before.drafts;
  trial.draft_tokens = after.draft_tokens - before.draft_tokens;
  trial.accepted_tokens = after.accepted_tokens - before.accepted_tokens;
  trial.accepted_by_position = after.accepted_tokens_by_position;
  for (std::size_t i = 0; i < before.accepted_tokens_by_position.size(); ++i)
    trial.accepted_by_position[i] -= before.accepted_tokens_by_position[i];
}

}  // namespace

double Trial::tokens_per_step() const {
  const std::int64_t decoded = drafted.tokens - drafted.replies;
  return decoded > 0 ? ratio(static_cast<double>(decoded), static_cast<double>(decoded - accepted_tokens)) : 1;
}

double Trial::tokens_per_second() const { return rate(drafted); }
double Trial::speedup() const { return ratio(rate(drafted), rate(plain)); }
double Trial::decoding_speedup() const { return ratio(decoding_rate(drafted), decoding_rate(plain)); }

void check_model(EngineOptions options, const TrialSettings& settings) {
  options.speculation.method = "none";
  Engine plan(options, Engine::PlanOnly{});
  if (!settings.adapter.empty()) plan.open_adapter({settings.adapter, settings.adapter}, false);
}

Trial run_trial(const EngineOptions& options, const TrialSettings& settings, const std::vector<std::string>& prompts) {
  Engine engine(options);
  const std::vector<Request> requests = sample_requests(engine, settings, options.seed.value_or(0), prompts);
  warm_up(engine, requests, settings.concurrency);

  // Rounds are short, so that both sides meet the same machine, but long enough to keep a batch full most of the time.
  const std::size_t round_size = settings.concurrency == 1 ? 1 : std::size_t{3} * settings.concurrency;
  Trial trial{.method = engine.info().speculation};
  const EngineStats before = engine.stats();
  for (std::size_t first = 0; first < requests.size(); first += round_size) {
    const auto round = std::span(requests).subspan(first, std::min(round_size, requests.size() - first));
    run_round(engine, round, settings, first / round_size % 2 == 0, trial);
  }
  count_drafts(before, engine.stats(), trial);
  return trial;
}

}  // namespace outrider::bench
