#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "outrider/image.h"
#include "outrider/pooling.h"
#include "outrider/token.h"

namespace outrider {

// A form that a reply must take.
struct StructuredOutput {
  enum class Kind : std::uint8_t { kJsonSchema, kRegex, kChoice, kGrammar, kStructuralTag };

  Kind kind = Kind::kJsonSchema;
  std::string source;  // JSON for a schema or a tag, and EBNF or Lark for a grammar.
  std::vector<std::string> choices;
  bool any_whitespace = true;  // Otherwise JSON has one space after each comma and colon, and none elsewhere.
};

namespace reply {
struct ReasoningRules;
}

// The text between which a model thinks before it answers.
struct ReasoningMarks {
  std::string begin;
  std::string end;
  bool is_open = false;    // The reply starts inside them.
  std::string last_words;  // Forced before the end mark when the budget is spent.
};

// Ends a reply whose last tokens are one pattern, `min_count` times over.
struct RepetitionDetection {
  int min_pattern_size = 0;
  int max_pattern_size = 0;  // Zero turns it off.
  int min_count = 0;
};

// How tokens are chosen and when a reply ends. Names and meanings are vLLM's.
struct SamplingParams {
  int n = 1;
  std::optional<int> max_tokens = 16;  // Empty or too many fills the context. Zero only scores the prompt.
  int min_tokens = 0;
  std::optional<std::int64_t> seed;

  float temperature = 1;
  float top_p = 1;
  int top_k = 0;  // 0 and -1 keep every token.
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::map<TokenId, float> logit_bias;
  std::optional<std::vector<TokenId>> allowed_token_ids;
  std::vector<std::string> bad_words;

  std::vector<std::string> stop;
  std::vector<TokenId> stop_token_ids;
  bool include_stop_str_in_output = false;
  bool ignore_eos = false;

  std::optional<int> logprobs;  // Alternatives to report beside each token; -1 is the whole vocabulary.
  std::optional<int> prompt_logprobs;

  bool detokenize = true;
  bool skip_special_tokens = true;
  bool spaces_between_special_tokens = true;

  bool speculation = true;  // Changes only the speed.

  std::optional<StructuredOutput> structured_output;             // Binds what follows the reasoning, if there is any.
  std::optional<ReasoningMarks> reasoning;                       // Stop strings apply to what follows it.
  std::shared_ptr<const reply::ReasoningRules> reasoning_rules;  // A server's parser, which then tells where that is.
  std::optional<int> thinking_token_budget;  // After so many tokens of reasoning, its end mark is forced.
  std::vector<TokenId> logprob_token_ids;    // Reported in place of the likeliest alternatives.
  RepetitionDetection repetition_detection;

  // With more candidates than `n`, the likeliest of them are given, once all have ended. By default there are `n`.
  std::optional<int> best_of;
  // The candidates are beams, and not samples. Temperature, filters and penalties then do not apply.
  bool use_beam_search = false;
  float length_penalty = 1;  // A beam's log-probability is divided by its length to this power.
  bool early_stopping = false;

  // Reports the tokens that each one was drawn from. It needs top_k, and a processed logprobs_mode.
  bool sampling_mask = false;

  int candidates() const { return best_of.value_or(n); }
};

// What a draft head learns from. For each position: the inputs of `layers`, and then the final normalized state.
struct StateRequest {
  std::vector<int> layers;
  int first_position = 0;  // Only the positions before it may come from the prefix cache.
  // In place of all that: for each layer, the ids of the position's experts in ascending order, or zeros if it has
  // none.
  bool routed_experts = false;
};

class Adapter;

using RequestId = std::uint64_t;

struct Request {
  std::vector<TokenId> prompt;
  SamplingParams params;
  std::int64_t priority = 0;         // Lower runs first, under the priority scheduling policy.
  std::string cache_salt;            // Requests share cached prompts only if their salts are equal.
  std::shared_ptr<Adapter> adapter;  // Null is the model itself.
  std::optional<StateRequest> hidden_states;
  // The id of an earlier request. The two then count as one when steps and the cache are shared out.
  std::optional<RequestId> group;
  std::int64_t tenant = 0;  // Nothing that is cached or learned from one tenant's requests serves another's.
  std::optional<PoolingParams> pooling;  // For a model that pools, in place of `params`.
  std::vector<PlacedTile> images;        // In order, from the engine's image processor.
};

}  // namespace outrider
