#include "sampling/validation.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace outrider {
namespace {

template <typename Value>
void require(bool holds, const char* field, std::string_view range, Value value) {
  if (!holds) reject(field, "{} must be {}, got {}.", field, range, value);
}

void validate_repetition(const RepetitionDetection& rule) {
  const char* field = "repetition_detection";
  require(rule.max_pattern_size >= 0 && rule.max_pattern_size <= kLongestRepeatedPattern, field,
          fmt::format("given a max_pattern_size from 0 to {}", kLongestRepeatedPattern), rule.max_pattern_size);
  require(rule.min_pattern_size >= 0 && rule.min_pattern_size <= rule.max_pattern_size, field,
          "given a min_pattern_size from 0 to its max_pattern_size", rule.min_pattern_size);
  require(rule.max_pattern_size == 0 || rule.min_count >= 2, field, "given a min_count of at least 2", rule.min_count);
}

void validate_candidates(const SamplingParams& params) {
  const int count = params.candidates();
  const char* field = count == params.n ? "n" : "best_of";
  const int most = params.use_beam_search ? kMaxBeams : kMaxSamples;
  require(count >= params.n && count <= most, field,
          fmt::format("from {} to {}", count == params.n ? 1 : params.n, most), count);
  require(count == 1 || params.temperature > 0 || params.use_beam_search, field, "1 when using greedy sampling", count);
  require(std::isfinite(params.length_penalty), "length_penalty", "a finite number", params.length_penalty);
  if (!params.use_beam_search) return;
  // Each beam offers one more alternative for each of the first, and a new beam replays the second on the engine's
  // thread.
  constexpr int kMostBeamStops = 64;
  constexpr int kMostStructuredBeams = 16;
  if (std::ssize(params.stop_token_ids) > kMostBeamStops)
    reject("stop_token_ids", "Beam search takes at most {} stop_token_ids.", kMostBeamStops);
  require(!params.structured_output || count <= kMostStructuredBeams, field,
          fmt::format("at most {} for a beam search with a structured output", kMostStructuredBeams), count);
  if (params.prompt_logprobs || !params.logprob_token_ids.empty() || params.max_tokens == 0)
    reject("use_beam_search", "Beam search scores no prompt and no logprob_token_ids. Ask for those separately.");
}

void validate_reasoning(const SamplingParams& params) {
  if (params.reasoning && (params.reasoning->begin.empty() || params.reasoning->end.empty()))
    reject("reasoning", "The marks of reasoning cannot be empty.");
  if (!params.thinking_token_budget) return;
  require(*params.thinking_token_budget >= 0, "thinking_token_budget", "at least 0", *params.thinking_token_budget);
  if (!params.reasoning)
    reject("thinking_token_budget",
           "thinking_token_budget applies only to chats, on a server with --reasoning-parser.");
}

void validate_alternatives(const char* field, std::optional<int> count, int vocab_size, int limit) {
  if (!count) return;
  require(*count >= -1, field, "at least 0, or -1 for every token", *count);
  const int wanted = *count == -1 ? vocab_size : *count;
  if (limit != -1 && wanted > limit) {
    reject(field,
           "Requested {} of {}, which is greater than max allowed: {}. Start the server with a higher --max-logprobs.",
           field, wanted, limit);
  }
}

void validate_phrases(const char* field, const std::vector<std::string>& phrases, int most) {
  if (std::ssize(phrases) > most) reject(field, "{} may have at most {} entries, got {}.", field, most, phrases.size());
  for (const std::string& phrase : phrases) {
    if (phrase.empty()) reject(field, "{} cannot contain an empty string.", field);
    if (phrase.size() > kMaxPhraseBytes)
      reject(field, "An entry of {} may have at most {} bytes.", field, kMaxPhraseBytes);
  }
}

}  // namespace

void validate_ranges(const SamplingParams& params) {
  require(params.n >= 1 && params.n <= kMaxSamples, "n", fmt::format("from 1 to {}", kMaxSamples), params.n);
  require(params.temperature >= 0 && std::isfinite(params.temperature), "temperature", "a finite number, at least 0",
          params.temperature);
  validate_candidates(params);
  require(params.top_p > 0 && params.top_p <= 1, "top_p", "in (0, 1]", params.top_p);
  require(params.top_k >= -1, "top_k", "0 or -1 to disable it, or at least 1", params.top_k);
  require(params.min_p >= 0 && params.min_p <= 1, "min_p", "in [0, 1]", params.min_p);
  require(params.repetition_penalty > 0 && std::isfinite(params.repetition_penalty), "repetition_penalty",
          "a finite number above 0", params.repetition_penalty);
  require(std::abs(params.presence_penalty) <= 2, "presence_penalty", "in [-2, 2]", params.presence_penalty);
  require(std::abs(params.frequency_penalty) <= 2, "frequency_penalty", "in [-2, 2]", params.frequency_penalty);
  require(params.min_tokens >= 0, "min_tokens", "at least 0", params.min_tokens);
  if (params.max_tokens) {
    require(*params.max_tokens >= 0, "max_tokens", "at least 1", *params.max_tokens);
    require(params.min_tokens <= *params.max_tokens, "min_tokens",
            fmt::format("at most max_tokens ({})", *params.max_tokens), params.min_tokens);
  }
  validate_repetition(params.repetition_detection);
  validate_phrases("stop", params.stop, kMaxStopStrings);
  validate_phrases("bad_words", params.bad_words, kMaxBadWords);
  if (!params.stop.empty() && !params.detokenize) reject("stop", "stop strings need detokenize to be true.");
}

bool allows_any_whitespace(std::string_view pattern, const std::string& field) {
  if (pattern == R"([\n\t ]*)" || pattern == R"(\s*)") return true;
  if (pattern == " " || pattern == " ?" || pattern == "[ ]?") return false;
  reject(field, "{} cannot be enforced; set disable_any_whitespace instead.", field);
}

void validate_token_ids(const char* field, std::span<const TokenId> tokens, const Vocabulary& vocabulary) {
  for (const TokenId token : tokens) {
    if (token >= 0 && token < vocabulary.size) continue;
    reject(field, "Token id {} in {} is out of vocabulary: ids run from 0 to {}.", token, field, vocabulary.size - 1);
  }
}

void validate_sampling(const SamplingParams& params, const Vocabulary& vocabulary, int max_logprobs) {
  validate_ranges(params);
  validate_reasoning(params);
  require(params.logprob_token_ids.size() <= kMaxScoredTokens, "logprob_token_ids",
          fmt::format("at most {} ids", kMaxScoredTokens), params.logprob_token_ids.size());
  validate_token_ids("logprob_token_ids", params.logprob_token_ids, vocabulary);
  validate_alternatives("logprobs", params.logprobs, vocabulary.size, max_logprobs);
  validate_alternatives("prompt_logprobs", params.prompt_logprobs, vocabulary.size, max_logprobs);
  validate_token_ids("stop_token_ids", params.stop_token_ids, vocabulary);
  for (const auto& [token, bias] : params.logit_bias) {
    validate_token_ids("logit_bias", {&token, 1}, vocabulary);
    require(!std::isnan(bias), "logit_bias", "a number for each token", bias);
  }
  if (params.allowed_token_ids) {
    validate_token_ids("allowed_token_ids", *params.allowed_token_ids, vocabulary);
    if (std::ranges::none_of(*params.allowed_token_ids, [&](TokenId token) { return vocabulary.can_sample(token); })) {
      reject("allowed_token_ids", "allowed_token_ids must hold at least one token that the tokenizer has.");
    }
  }
}

}  // namespace outrider
