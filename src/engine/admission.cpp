#include "engine/admission.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/error.h"
#include "engine/search/beam_sequences.h"
#include "engine/search/best_of.h"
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
  if (prompt * request.params.candidates() > kMostSampledPromptTokens) {
    reject("n", "n times the prompt's length may be at most {} tokens. Please split the request.",
           kMostSampledPromptTokens);
  }
}

bool ranks_samples(const SamplingParams& params) { return !params.use_beam_search && params.candidates() > params.n; }

// A token must follow the last, as a prompt's last row may be held back from those before it.
void validate_images(const Request& request, const ImageProcessor* processor) {
  for (int end = 0; const PlacedTile& placed : request.images) {
    if (processor == nullptr || !placed.tile) reject("images", "This model is served for text only.");
    processor->validate(*placed.tile);
    if (placed.position < end || placed.position >= std::ssize(request.prompt) - placed.tile->tokens())
      reject("prompt", "A prompt's images must be in order, and it must not end with one.");
    end = placed.end();
  }
}

void validate_mask(const SamplingParams& params, const ScoreReport& mode) {
  constexpr int kLargestMask = 4096;
  if (!mode.processed || params.use_beam_search || !params.logprob_token_ids.empty())
    reject(
        "sampling_mask",
        "A sampling mask needs a processed --logprobs-mode, and goes with neither beam search nor logprob_token_ids.");
  if (params.temperature > 0 && (params.top_k < 1 || params.top_k > kLargestMask))
    reject("top_k", "top_k bounds a sampling mask, so it must be from 1 to {}.", kLargestMask);
}

void validate_states(const StateRequest& states, const EngineInfo& info) {
  const int layers = info.layers;
  if (states.routed_experts && (info.experts_per_token == 0 || !states.layers.empty()))
    reject("hidden_states", "Routed experts need a model that has experts, and come without the states of any layer.");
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

void Admission::reset_prefix_cache() { epoch_ = random_seed(); }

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

std::optional<PoolingRules> Admission::pooling_rules_of(const Request& request) const {
  if (!request.pooling) return {};
  check_pooled_length(std::ssize(request.prompt), loaded_.info.max_model_len);
  return PoolingRules(request, loaded_.pooling.value(), loaded_.info.hidden_size);
}

std::shared_ptr<const grammar::Compiled> Admission::validate(const Request& request) const {
  check_task(loaded_.info.pooling, request.pooling ? std::optional(request.pooling->task) : std::nullopt);
  if (request.pooling) {
    pooling_rules_of(request);
  } else {
    validate_sampling(request.params, vocabulary_of(request), max_logprobs_);
    validate_length(request, loaded_.info.max_model_len);
    const SamplingParams& params = request.params;
    if (ranks_samples(params) && !score_mode_.normalized && (params.logprobs || !params.logprob_token_ids.empty()))
      reject("best_of", "best_of ranks by log-probabilities, so it cannot report this server's logits too.");
    if (params.sampling_mask) validate_mask(params, score_mode_);
    if (params.use_beam_search && request.hidden_states) reject("hidden_states", "Beam search gives no hidden states.");
  }
  validate_token_ids("prompt", request.prompt, vocabulary_of(request));
  validate_images(request, loaded_.images.get());
  if (request.cache_salt.size() > kMostSaltBytes)
    reject("cache_salt", "cache_salt may have at most {} bytes, got {}.", kMostSaltBytes, request.cache_salt.size());
  if (request.hidden_states) validate_states(*request.hidden_states, loaded_.info);
  return request.params.structured_output ? grammars_of(request).get(demand_of(request)) : nullptr;
}

std::vector<std::unique_ptr<Sequence>> Admission::admit(Request request, OutputSink sink) {
  if (request.pooling) {
    request.params = {.max_tokens = 0, .detokenize = false};
    request.hidden_states =
        request.pooling->task == PoolingTask::kTokenEmbed ? std::optional(StateRequest{}) : std::nullopt;
  }
  auto grammar = validate(request);
  SamplingParams& params = request.params;
  const auto prompt_size = static_cast<int>(request.prompt.size());
  const int room = loaded_.info.max_model_len - prompt_size;
  params.max_tokens = std::min({room, params.max_tokens.value_or(room), loaded_.info.max_tokens_cap.value_or(room)});
  const RequestId id = ++last_id_;
  const std::uint64_t seed = params.seed.value_or(-1) != -1 ? *params.seed : noise::advance(seed_, id);
  ScoreReport score_mode = score_mode_;
  if (ranks_samples(params)) {
    sink = keeping_best(std::move(sink), params.candidates(), params.n,
                        params.logprobs || !params.logprob_token_ids.empty());
    params.n = params.candidates();
    params.logprobs = params.logprobs.value_or(0);
    score_mode.normalized = true;
  }
  const int samples = params.n;
  const std::uint64_t epoch = epoch_;
  const auto adapter = std::static_pointer_cast<ServedAdapter>(request.adapter);

  const std::shared_ptr<Submission> submission(new Submission{
      .id = id,
      .group = request.group.value_or(id),
      .tenant = request.tenant,
      .adapter = adapter,
      .rules = {std::move(params), vocabulary_of(request), score_mode, std::move(grammar)},
      .prompt_size = prompt_size,
      .priority = by_priority_ ? request.priority : 0,
      .scope = fmt::format("{} {} {} {}", epoch, request.tenant, adapter ? adapter->id : 0, request.cache_salt),
      .lasting_scope = fmt::format("{} {} {}", epoch, request.tenant, request.cache_salt),
      .sink = std::move(sink),
      .hidden_states = std::move(request.hidden_states),
      .pooling = pooling_rules_of(request),
      .images = std::move(request.images)});
  std::vector<std::unique_ptr<Sequence>> sequences;
  for (int sample = 0; sample < samples; ++sample) {
    sequences.push_back(std::make_unique<Sequence>(submission, request.prompt, sample, seed + sample));
  }
  if (!submission->rules.params.use_beam_search) return sequences;
  Sequences first;
  first.push_back(BeamSequences::start(std::move(sequences)));
  return first;
}

}  // namespace outrider
