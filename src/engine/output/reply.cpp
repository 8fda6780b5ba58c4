#include "engine/output/reply.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace outrider {
namespace {

// Leaves only the alternatives that were asked for.
std::vector<TokenId> take_mask(const SamplingParams& params, TokenId token, TokenLogprobs& scores) {
  std::vector<TokenId> mask{token};
  for (const Logprob& other : scores.top) {
    if (params.temperature > 0 && other.token != token && std::isfinite(other.logprob)) mask.push_back(other.token);
  }
  std::ranges::sort(mask);
  if (const int wanted = params.logprobs.value_or(0); wanted >= 0)
    scores.top = {scores.top.begin(), scores.top.begin() + std::min<std::ptrdiff_t>(wanted, std::ssize(scores.top))};
  return mask;
}

}  // namespace

Reply::Reply(const SamplingRules& rules, std::span<const TokenId> prompt, int index, Clock::time_point arrived)
    : rules_(&rules),
      detokenizer_(*rules.vocabulary->tokenizer, prompt,
                   {rules.params.skip_special_tokens, rules.params.spaces_between_special_tokens}),
      text_(rules.params),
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
  if (params.sampling_mask) delta_.sampling_masks.push_back(take_mask(params, token, scores));
  if (rules_->report && (params.logprobs || !params.sampling_mask)) delta_.logprobs.push_back(std::move(scores));

  const bool stops = stops_at(token);
  const bool is_shown = params.detokenize && (!stops || params.include_stop_str_in_output);
  const std::string text = is_shown ? detokenizer_.push(token) : "";
  delta_.text_ends.push_back(text_size_ += text.size());
  if (const std::string* stop = text_.append(text, tokens_ > params.min_tokens, false)) {
    finish_.stop_reason = *stop;
    end(FinishReason::kStop);
    return;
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
  finish_.reason = reason;
  if (!std::holds_alternative<std::string>(finish_.stop_reason)) end_text();
  finish_.error = std::move(error);
  finish_.error_field = std::move(error_field);
  finish_.finished = Clock::now();
}

// Text that might have been reasoning proves to be the answer only now, and may hold a stop string.
void Reply::end_text() {
  text_.append(detokenizer_.finish(), false, false);
  const bool is_complete = finish_.reason == FinishReason::kStop || finish_.reason == FinishReason::kLength;
  if (const std::string* stop = text_.append("", is_complete && tokens_ > rules_->params.min_tokens, true)) {
    finish_.reason = FinishReason::kStop;
    finish_.stop_reason = *stop;
  }
}

std::optional<OutputDelta> Reply::take() {
  if (delta_.tokens.empty() && !ended_) return {};
  delta_.text = text_.take(ended_);
  if (ended_) delta_.finish = finish_;
  return std::exchange(delta_, {.index = delta_.index, .cached_prompt_tokens = delta_.cached_prompt_tokens});
}

}  // namespace outrider
