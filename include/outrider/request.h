#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "outrider/token.h"

namespace outrider {

// How tokens are chosen and when a reply ends. Names and meanings are vLLM's.
struct SamplingParams {
  int n = 1;
  std::optional<int> max_tokens = 16;  // Empty fills the context. Zero only scores the prompt.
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
};

class Adapter;

struct Request {
  std::vector<TokenId> prompt;
  SamplingParams params;
  std::int64_t priority = 0;         // Lower runs first, under the priority scheduling policy.
  std::string cache_salt;            // Requests share cached prompts only if their salts are equal.
  std::shared_ptr<Adapter> adapter;  // Null is the model itself.
};

}  // namespace outrider
