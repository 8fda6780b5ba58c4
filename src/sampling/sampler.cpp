#include "sampling/sampler.h"

#include <algorithm>
#include <limits>

namespace outrider {
namespace {

constexpr float kForbid = -std::numeric_limits<float>::infinity();

// What bears on one token. Several notes on a token add up.
struct Note {
  TokenId token;
  float bias = 0;
  bool seen = false;
  int count = 0;
};

}  // namespace

Sampler::Sampler(const SamplingRules& rules, std::uint64_t seed, std::span<const TokenId> prompt)
    : rules_(&rules), seed_(seed), prompt_size_(static_cast<int>(prompt.size())) {
  if (rules.grammar) grammar_ = std::make_unique<grammar::Cursor>(rules.grammar);
  if (rules.params.repetition_penalty == 1) return;
  std::vector<TokenId> seen(prompt.begin(), prompt.end());
  std::ranges::sort(seen);
  seen.erase(std::ranges::unique(seen).begin(), seen.end());
  counts_.reserve(seen.size());
  for (const TokenId token : seen) counts_.push_back({token});
}

void Sampler::append(TokenId token) {
  output_.push_back(token);
  if (grammar_) grammar_->append(token);
  if (rules_->thinking) rules_->thinking->advance(thinking_, token);
  if (!rules_->penalizes()) return;
  auto count = std::ranges::lower_bound(counts_, token, {}, &Count::token);
  if (count == counts_.end() || count->token != token) count = counts_.insert(count, {token});
  ++count->in_output;
}

RowSampling Sampler::describe(std::span<const TokenId> ahead) const {
  const SamplingParams& params = rules_->params;
  std::optional<ScoreReport> report = rules_->report;
  if (report) report->tokens = params.logprob_token_ids;
  return {.columns = rules_->vocabulary->size,
          .vocab_size = rules_->vocabulary->sampled_size,
          .grammatical = grammar_ ? grammar_->allowed(ahead) : std::span<const std::uint32_t>(),
          .allowed = allowed(ahead),
          .edits = edits(ahead),
          .repetition_penalty = params.repetition_penalty,
          .temperature = params.temperature,
          .min_p = params.min_p,
          .top_k = params.top_k,
          .top_p = params.top_p,
          .seed = seed_,
          .position = prompt_size_ + static_cast<int>(output_.size() + ahead.size()),
          .report = report};
}

RowSampling Sampler::describe_given(TokenId token) const {
  return {.columns = rules_->vocabulary->size, .given = token, .report = rules_->prompt_report};
}

std::span<const std::uint32_t> Sampler::allowed(std::span<const TokenId> ahead) const {
  if (rules_->thinking) {
    if (const auto end_mark = rules_->thinking->allowed(thinking_, ahead); !end_mark.empty()) return end_mark;
  }
  return rules_->allowed.empty() ? rules_->vocabulary->known : rules_->allowed;
}

std::vector<LogitEdit> Sampler::edits(std::span<const TokenId> ahead) const {
  const SamplingParams& params = rules_->params;
  std::vector<Note> notes;
  for (const auto& [token, count] : counts_) notes.push_back({.token = token, .seen = true, .count = count});
  const auto sorted = std::ssize(notes);
  if (rules_->penalizes()) {
    for (const TokenId token : ahead) notes.push_back({.token = token, .seen = true, .count = 1});
  }
  for (const auto& [token, bias] : params.logit_bias) notes.push_back({token, bias});
  for (const std::span<const TokenId> word : rules_->bad_words) {
    if (ends_with(ahead, word.first(word.size() - 1))) notes.push_back({word.back(), kForbid});
  }
  if (std::ssize(output_) + std::ssize(ahead) < params.min_tokens) {
    for (const TokenId token : rules_->stop_tokens) notes.push_back({token, kForbid});
    for (const TokenId token : rules_->vocabulary->all_eos) notes.push_back({token, kForbid});
  }
  std::ranges::sort(notes.begin() + sorted, notes.end(), {}, &Note::token);
  std::ranges::inplace_merge(notes, notes.begin() + sorted, {}, &Note::token);

  std::vector<LogitEdit> edits;
  int count = 0;
  for (const Note& note : notes) {
    if (edits.empty() || edits.back().token != note.token) {
      edits.push_back({note.token});
      count = 0;
    }
    LogitEdit& edit = edits.back();
    count += note.count;
    edit.bias += note.bias;
    edit.repeated |= note.seen;
    edit.penalty = count > 0 ? params.frequency_penalty * static_cast<float>(count) + params.presence_penalty : 0;
  }
  return edits;
}

// Whether the output, followed by `ahead`, ends with `ending`.
bool Sampler::ends_with(std::span<const TokenId> ahead, std::span<const TokenId> ending) const {
  const std::size_t in_ahead = std::min(ahead.size(), ending.size());
  const std::size_t in_output = ending.size() - in_ahead;
  return in_output <= output_.size() && std::ranges::equal(ahead.last(in_ahead), ending.last(in_ahead)) &&
         std::ranges::equal(std::span(output_).last(in_output), ending.first(in_output));
}

}  // namespace outrider
