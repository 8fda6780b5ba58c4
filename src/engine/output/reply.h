#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/output/repetitions.h"
#include "engine/output/stop_strings.h"
#include "outrider/output.h"
#include "sampling/sampling_rules.h"
#include "text/detokenizer.h"

namespace outrider {

// One sample as its client sees it. The stop rules are tested after each single token, so how many tokens a step
// brings never shows in the result.
class Reply {
 public:
  // `rules.params.max_tokens` must be set, and the rules must outlive the reply.
  Reply(const SamplingRules& rules, std::span<const TokenId> prompt, int index, Clock::time_point arrived);

  bool has_started() const { return finish_.first_scheduled.has_value(); }
  bool has_ended() const { return ended_; }
  int tokens_left() const { return *rules_->params.max_tokens - tokens_; }

  void start(int cached_prompt_tokens);
  void start_like(const Reply& other) {
    start(other.delta_.cached_prompt_tokens);
    finish_.first_scheduled = other.finish_.first_scheduled;
  }
  void add_prompt_score(TokenLogprobs scores) { delta_.prompt_logprobs.push_back(std::move(scores)); }
  void add_states(std::span<const float> values) {
    delta_.hidden_states.insert(delta_.hidden_states.end(), values.begin(), values.end());
  }
  std::vector<float> take_states() { return std::exchange(delta_.hidden_states, {}); }
  void set_pooled(std::vector<float> values) { delta_.pooled = std::move(values); }
  void add(TokenId token, TokenLogprobs scores, bool drafted = false);
  void count_drafts(int accepted, int rejected);
  void count_preemption() { ++finish_.preemptions; }
  void end(FinishReason reason, std::string error = {}, std::string error_field = {});

  // What was added since the last call, if the client should hear of it yet.
  std::optional<OutputDelta> take();

 private:
  bool stops_at(TokenId token);
  void end_text();

  const SamplingRules* rules_;
  Detokenizer detokenizer_;
  StopStrings text_;
  Repetitions repetitions_;
  int tokens_ = 0;
  std::size_t text_size_ = 0;
  bool ended_ = false;
  OutputDelta delta_;
  Finish finish_;
};

}  // namespace outrider
