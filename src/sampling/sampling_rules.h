#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "device/selection.h"
#include "grammar/cursor.h"
#include "outrider/request.h"
#include "sampling/thinking_budget.h"
#include "sampling/vocabulary.h"

namespace outrider {

// From a value of --logprobs-mode.
ScoreReport read_logprobs_mode(std::string_view mode);

// A request's valid parameters, worked out once for all of its samples.
struct SamplingRules {
  SamplingRules(SamplingParams valid_params, const Vocabulary& tokens, ScoreReport mode,
                std::shared_ptr<const grammar::Compiled> form = nullptr);

  bool penalizes() const {
    return params.repetition_penalty != 1 || params.presence_penalty != 0 || params.frequency_penalty != 0;
  }

  SamplingParams params;
  const Vocabulary* vocabulary;
  TokenMask allowed;  // Empty unless the request lists its tokens.
  std::vector<std::vector<TokenId>> bad_words;
  std::vector<TokenId> stop_tokens;  // The request's own, sorted.
  std::shared_ptr<const grammar::Compiled> grammar;
  std::optional<ThinkingBudget> thinking;
  std::optional<ScoreReport> report;
  std::optional<ScoreReport> prompt_report;
};

}  // namespace outrider
