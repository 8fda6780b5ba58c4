#pragma once

#include <optional>
#include <span>
#include <string>

#include "bench/proposer_trial.h"
#include "outrider/json.h"

namespace outrider::bench {

struct Candidate {
  std::string name;    // As the user wrote it.
  std::string config;  // The value of --speculative-config.
  std::optional<Trial> trial;
  std::string error;  // If it was tried and has no trial.
};

// The figures of each, and the flags of the best if they were compared with plain decoding.
void print_candidates(std::span<const Candidate> candidates);
Json describe_candidates(std::span<const Candidate> candidates);

}  // namespace outrider::bench
