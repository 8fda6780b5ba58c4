#include "engine/admission.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/error.h"
#include "sampling/validation.h"

namespace outrider {
namespace {

// The prefix index keeps a copy for each prompt, and the engine's thread hashes it.
constexpr std::size_t kMostSaltBytes = 4096;

std::uint64_t random_seed() {
  std::random_device source;
  return std::uint64_t{source()} << 32 | source();
}

void validate_length(const Request& request, int limit) {
  const std::int64_t prompt = std::ssize(request.prompt);
  const std::optional<int> wanted = request.params.max_tokens;
  if (prompt == 0) reject("prompt", "The prompt cannot be empty.");
  if (prompt + (wanted == 0 ? 0 : 1) > limit) {
    throw PromptTooLong(
        "prompt",
        fmt::format(
            "This model's maximum context length is {} tokens. However, your request has {} input tokens, which "
            "leaves no room for a reply. Please shorten the prompt, or set truncate_prompt_tokens.",
            limit, prompt),
        {prompt, limit});
  }
  if (const int least = request.params.min_tokens; prompt + least > limit) {
    reject(
        "min_tokens",
        "This model's maximum context length is {} tokens. However, you requested {} tokens ({} in the prompt, {} in "
        "the completion). Please shorten the prompt or lower min_tokens.",
        limit, prompt + least, prompt, least);
  }
  if (prompt * request.params.n > kMostSampledPromptTokens) {
    reject("n", "n times the prompt's length may be at most {} tokens. Please split the request.",
           kMostSampledPromptTokens);
  }
}

void validate_states(const StateRequest& states, int layers) {
  if (states.first_position < 0) reject("hidden_states", "first_position must be at least 0.");
  for (const int layer : states.layers) {
    if (layer < 0 || layer >= layers)
      reject("hidden_states", "The model has no layer {}. Choose from 0 to {}.", layer, layers - 1);
  }
}

}  // namespace

Admission::Admission(const LoadedModel& loaded, const EngineOptions& options)
    : loaded_(loaded),
      max_logprobs_(options.max_logprobs),
      score_mode_(read_logprobs_mode(options.logprobs_mode)),
      by_priority_(options.scheduling_policy == "priority"),
      any_whitespace_(!options.disable_any_whitespace),
      constrains_reasoning_(options.constrain_reasoning),
      seed_(options.seed ? *options.seed : random_seed()) {}

const Vocabulary& Admission::vocabulary_of(const Request& request) const {
  if (!request.adapter) return *loaded_.vocabulary;
  const auto* adapter = dynamic_cast<const ServedAdapter*>(request.adapter.get());
  if (adapter == nullptr || adapter->engine != &loaded_) reject("model", "The adapter was not opened by this engine.");
  return *adapter->vocabulary;
}

grammar::Demand Admission::demand_of(const Request& request) const {
  const SamplingParams& params = request.params;
  StructuredOutput output = *params.structured_output;
  output.any_whitespace &= any_whitespace_;
  const Vocabulary& vocabulary = vocabulary_of(request);
  const auto* adapter = static_cast<const ServedAdapter*>(request.adapter.get());
  grammar::Alphabet alphabet{adapter != nullptr ? adapter->text : loaded_.tokenizer, vocabulary.sampled_size,
                             vocabulary.all_eos, !params.skip_special_tokens};
  std::erase_if(alphabet.end_tokens, [&](TokenId token) { return !vocabulary.can_sample(token); });
  return {std::move(output), constrains_reasoning_ ? std::nullopt : params.reasoning, std::move(alphabet)};
}

grammar::GrammarCache& Admission::grammars_of(const Request& request) const {
  const std::scoped_lock lock(mutex_);
  return grammars_[request.tenant];
}

bool Admission::is_compiled(const Request& request) const {
  return !request.params.structured_output || grammars_of(request).has(demand_of(request));
}

std::shared_ptr<const grammar::Compiled> Admission::validate(const Request& request) const {
  validate_sampling(request.params, vocabulary_of(request), max_logprobs_);
  validate_length(request, loaded_.info.max_model_len);
  validate_token_ids("prompt", request.prompt, vocabulary_of(request));
  if (request.cache_salt.size() > kMostSaltBytes)
    reject("cache_salt", "cache_salt may have at most {} bytes, got {}.", kMostSaltBytes, request.cache_salt.size());
  if (request.hidden_states) validate_states(*request.hidden_states, loaded_.info.layers);
  return request.params.structured_output ? grammars_of(request).get(demand_of(request)) : nullptr;
}

std::vector<std::unique_ptr<Sequence>> Admission::admit(Request request, OutputSink sink) {
  auto grammar = validate(request);
  SamplingParams& params = request.params;
  const auto prompt_size = static_cast<int>(request.prompt.size());
  const int room = loaded_.info.max_model_len - prompt_size;
  params.max_tokens = std::min({room, params.max_tokens.value_or(room), loaded_.info.max_tokens_cap.value_or(room)});
  const RequestId id = ++last_id_;
  const std::uint64_t seed = params.seed.value_or(-1) != -1 ? *params.seed : noise::advance(seed_, id);
  const int samples = params.n;
  const auto adapter = std::static_pointer_cast<ServedAdapter>(request.adapter);

  const std::shared_ptr<Submission> submission(new Submission{
      .id = id,
      .group = request.group.value_or(id),
      .tenant = request.tenant,
      .adapter = adapter,
      .rules = {std::move(params), vocabulary_of(request), score_mode_, std::move(grammar)},
      .prompt_size = prompt_size,
      .priority = by_priority_ ? request.priority : 0,
      .scope = fmt::format("{} {} {} {}", epoch_.load(), request.tenant, adapter ? adapter->id : 0, request.cache_salt),
      .sink = std::move(sink),
      .hidden_states = std::move(request.hidden_states)});
  std::vector<std::unique_ptr<Sequence>> sequences;
  for (int sample = 0; sample < samples; ++sample) {
    sequences.push_back(std::make_unique<Sequence>(submission, request.prompt, sample, seed + sample));
  }
  return sequences;
}

}  // namespace outrider
