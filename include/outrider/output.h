#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "outrider/logprobs.h"

namespace outrider {

using Clock = std::chrono::steady_clock;

enum class FinishReason : std::uint8_t { kStop, kLength, kAbort, kError, kRepetition };

// As vLLM spells it.
constexpr std::string_view name_of(FinishReason reason) {
  constexpr std::string_view kNames[] = {"stop", "length", "abort", "error", "repetition"};
  return kNames[static_cast<int>(reason)];
}

// How and when one sample ended.
struct Finish {
  FinishReason reason = FinishReason::kStop;
  std::variant<std::monostate, std::string, TokenId> stop_reason;  // Empty for the main EOS token and for length.
  std::string error;                                               // With kError.
  std::string error_field;                                         // If the request itself is at fault.
  int accepted_draft_tokens = 0;
  int rejected_draft_tokens = 0;
  int preemptions = 0;
  Clock::time_point arrived;
  std::optional<Clock::time_point> first_scheduled;
  std::optional<Clock::time_point> first_token;
  Clock::time_point finished;
};

// What one step added to one of a request's `n` samples. Joined in order, the deltas are the whole reply.
struct OutputDelta {
  int index = 0;
  std::string text;  // Whole UTF-8 characters. Text that may begin a stop string is held back.
  std::vector<TokenId> tokens;
  std::vector<TokenLogprobs> logprobs;         // One for each of `tokens`, if asked for.
  std::vector<TokenLogprobs> prompt_logprobs;  // In a sample's first delta: one for each prompt token but the first.
  int cached_prompt_tokens = 0;
  std::optional<Finish> finish;  // In the last delta, which every sample gets exactly once.
  std::vector<bool>
      drafted;  // For each of `tokens`, whether a draft foresaw it. Unlike the rest, it depends on timing.
  // If asked for, position after position. A reply's last token has none, since the model never reads it.
  std::vector<float> hidden_states;
  // For each of `tokens`, the size of the whole reply's text up to its end, even if that is held back or cut.
  std::vector<std::size_t> text_ends;
  std::vector<float> pooled;  // In a pooling request's only delta. For kTokenEmbed, token after token.
  std::vector<std::vector<TokenId>> sampling_masks;  // For each of `tokens`, if asked for.

  // Joins the sample's next delta to this one.
  void append(OutputDelta next) {
    const auto extend = [](auto& list, auto& more) { std::move(more.begin(), more.end(), std::back_inserter(list)); };
    index = next.index;
    text += next.text;
    extend(tokens, next.tokens);
    extend(logprobs, next.logprobs);
    extend(prompt_logprobs, next.prompt_logprobs);
    extend(drafted, next.drafted);
    extend(hidden_states, next.hidden_states);
    extend(text_ends, next.text_ends);
    extend(pooled, next.pooled);
    extend(sampling_masks, next.sampling_masks);
    cached_prompt_tokens = next.cached_prompt_tokens;
    finish = std::move(next.finish);
  }
};

}  // namespace outrider
