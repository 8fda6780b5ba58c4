#include "sampling/sampling_rules.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace outrider {
namespace {

constexpr float kLowestTemperature = 0.01F;
// As good as uniform. Its inverse is still a normal number, so a forbidden token's weight stays zero.
constexpr float kHighestTemperature = 1e30F;
constexpr float kLargestBias = 100;
constexpr int kMostTies = 64;

// A word is banned as it stands, and also after a space where that only changes its first token.
void add_spellings(const Tokenizer& tokenizer, std::string_view word, std::vector<std::vector<TokenId>>& spellings) {
  word.remove_prefix(std::min(word.find_first_not_of(" \t\r\n"), word.size()));
  std::vector<TokenId> bare = tokenizer.encode(word, false);
  if (bare.empty()) return;
  std::vector<TokenId> spaced = tokenizer.encode(" " + std::string(word), false);
  if (spaced.size() == bare.size() && spaced.front() != bare.front()) spellings.push_back(std::move(spaced));
  spellings.push_back(std::move(bare));
}

std::optional<ScoreReport> report_of(std::optional<int> alternatives, int vocab_size, ScoreReport mode) {
  if (!alternatives) return {};
  mode.alternatives = *alternatives == -1 ? vocab_size : *alternatives;
  return mode;
}

}  // namespace

ScoreReport read_logprobs_mode(std::string_view mode) {
  if (mode != "raw_logprobs" && mode != "raw_logits" && mode != "processed_logprobs" && mode != "processed_logits") {
    fail("unknown logprobs mode \"{}\"; choose raw_logprobs, raw_logits, processed_logprobs or processed_logits", mode);
  }
  return {.processed = mode.starts_with("processed"), .normalized = mode.ends_with("logprobs")};
}

SamplingRules::SamplingRules(SamplingParams valid_params, const Vocabulary& tokens, ScoreReport mode,
                             std::shared_ptr<const grammar::Compiled> form)
    : params(std::move(valid_params)),
      vocabulary(&tokens),
      stop_tokens(params.stop_token_ids),
      grammar(std::move(form)),
      report(report_of(params.logprobs, tokens.size, mode)),
      prompt_report(report_of(params.prompt_logprobs, tokens.size, mode)) {
  if (params.temperature > 0)
    params.temperature = std::clamp(params.temperature, kLowestTemperature, kHighestTemperature);
  for (auto& [token, bias] : params.logit_bias) bias = std::clamp(bias, -kLargestBias, kLargestBias);
  if (params.allowed_token_ids) allowed = tokens.mask_of(*params.allowed_token_ids);
  if (params.thinking_token_budget) thinking.emplace(*params.reasoning, *params.thinking_token_budget, tokens);
  if (!params.logprob_token_ids.empty()) report = mode;
  if (params.sampling_mask && params.temperature > 0) {
    // The mask is the alternatives that are still possible. Ties may leave more than top_k.
    const int possible = params.top_k + kMostTies;
    report = report_of(std::min(std::max(possible, report ? report->alternatives : 0), tokens.size), tokens.size, mode);
  }
  // Nothing can follow a grammar's end.
  if (grammar) params.ignore_eos = false;
  for (const std::string& word : params.bad_words) add_spellings(*tokens.tokenizer, word, bad_words);
  std::ranges::sort(stop_tokens);
  stop_tokens.erase(std::ranges::unique(stop_tokens).begin(), stop_tokens.end());
}

}  // namespace outrider
