#include "engine/reply.h"

#include <algorithm>
#include <utility>

namespace outrider {

Reply::Reply(const SamplingRules& rules, std::span<const TokenId> prompt, int index, Clock::time_point arrived)
    : rules_(&rules),
      detokenizer_(*rules.vocabulary->tokenizer, prompt,
                   {rules.params.skip_special_tokens, rules.params.spaces_between_special_tokens}),
      text_(rules.params.stop, rules.params.include_stop_str_in_output),
      repetitions_(rules.params.repetition_detection),
      delta_{.index = index},
      finish_{.arrived = arrived} {}

void Reply::start(int cached_prompt_tokens) {
  finish_.first_scheduled = Clock::now();
  delta_.cached_prompt_tokens = cached_prompt_tokens;
}

// Also notes the reason.
bool Reply::stops_at(TokenId token) {
  const Vocabulary& vocabulary = *rules_->vocabulary;
  const bool heeds_eos = !rules_->params.ignore_eos;
  if (heeds_eos && token == vocabulary.main_eos) return true;
  const bool stops = std::ranges::binary_search(rules_->stop_tokens, token) ||
                     (heeds_eos && std::ranges::find(vocabulary.all_eos, token) != vocabulary.all_eos.end());
  if (stops) finish_.stop_reason = token;
  return stops;
}

void Reply::add(TokenId token, TokenLogprobs scores, bool drafted) {
  const SamplingParams& params = rules_->params;
  if (tokens_++ == 0) finish_.first_token = Clock::now();
  delta_.tokens.push_back(token);
  delta_.drafted.push_back(drafted);
  if (rules_->report) delta_.logprobs.push_back(std::move(scores));

  const bool stops = stops_at(token);
  if (params.detokenize && (!stops || params.include_stop_str_in_output)) {
    if (const std::string* stop = text_.append(detokenizer_.push(token), tokens_ > params.min_tokens)) {
      finish_.stop_reason = *stop;
      end(FinishReason::kStop);
      return;
    }
  }
  if (stops) {
    end(FinishReason::kStop);
  } else if (tokens_left() == 0) {
    end(FinishReason::kLength);
  } else if (repetitions_.append(token) && tokens_ >= params.min_tokens) {
    end(FinishReason::kRepetition);
    finish_.stop_reason = "repetition_detected";
  }
}

void Reply::count_drafts(int accepted, int rejected) {
  finish_.accepted_draft_tokens += accepted;
  finish_.rejected_draft_tokens += rejected;
}

void Reply::end(FinishReason reason, std::string error, std::string error_field) {
  if (std::exchange(ended_, true)) return;
  if (!std::holds_alternative<std::string>(finish_.stop_reason)) text_.append(detokenizer_.finish(), false);
  finish_.reason = reason;
  finish_.error = std::move(error);
  finish_.error_field = std::move(error_field);
  finish_.finished = Clock::now();
}

std::optional<OutputDelta> Reply::take() {
  if (delta_.tokens.empty() && !ended_) return {};
  delta_.text = text_.take(ended_);
  if (ended_) delta_.finish = finish_;
  return std::exchange(delta_, {.index = delta_.index, .cached_prompt_tokens = delta_.cached_prompt_tokens});
}

}  // namespace outrider
