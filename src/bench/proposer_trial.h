#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "outrider/options.h"

namespace outrider::bench {

// What every proposer is tried on.
struct TrialSettings {
  int prompts = 0;
  int output_length = 0;
  int concurrency = 1;
  float temperature = 0;
  std::string adapter;
  bool with_plain = true;
};

// The sum of some replies.
struct Tally {
  std::int64_t replies = 0;
  std::int64_t tokens = 0;
  double seconds = 0;
  double decoding_seconds = 0;  // From each reply's first token to its last.
};

struct Trial {
  std::string method;
  Tally drafted;
  Tally plain;
  int different_replies = 0;
  std::int64_t drafts = 0;
  std::int64_t draft_tokens = 0;
  std::int64_t accepted_tokens = 0;
  std::vector<std::int64_t> accepted_by_position;

  // A reply's first token comes with its prompt, so neither it nor its step counts.
  double tokens_per_step() const;
  double tokens_per_second() const;
  // Ratios of rates, since a lossy proposer's replies may have other lengths. Zero without plain runs.
  double speedup() const;
  double decoding_speedup() const;
};

// Throws Error for what would fail with every proposer, without loading any weights.
void check_model(EngineOptions options, const TrialSettings& settings);

// Loads an engine, answers a sample of a PromptSet's prompts with drafts and without in turn, and frees it.
Trial run_trial(const EngineOptions& options, const TrialSettings& settings, const std::vector<std::string>& prompts);

}  // namespace outrider::bench
