#include "speculation/acceptance.h"

#include <algorithm>
#include <cmath>

namespace outrider {
namespace {

constexpr double kPriorTrials = 5;
// Hopeful, so that a model is tried, but light, so that a useless one is dropped within a few steps.
constexpr double kModelPrior = 0.7;
constexpr double kModelPriorTrials = 1;
constexpr double kSecondPrior = 0.1;
constexpr double kAfterSecondPrior = 0.25;
constexpr double kRarePrior = 0.05;
constexpr double kCalibrationPriorHits = 8;
constexpr double kCalibrationMemory = 0.95;

double prior_of(const Candidate& candidate) {
  switch (candidate.kind) {
    case Candidate::kModel:
      return std::pow(candidate.confidence, 0.7);
    case Candidate::kModelAndLookup:
      return std::pow(candidate.confidence, 0.4);
    case Candidate::kLookupOverruled:
      return candidate.confidence / 4;
    default:
      return candidate.confidence;
  }
}

}  // namespace

int Acceptance::bin_of(const Candidate& candidate) {
  // A second choice has at most half of the weight.
  const bool second = candidate.kind == Candidate::kLookupSecond || candidate.kind == Candidate::kModelSecond;
  return std::clamp(static_cast<int>(candidate.confidence * (second ? 2 * kBins : kBins)), 0, kBins - 1);
}

double Acceptance::chance(const Candidate& candidate) const {
  if (candidate.token == kNoToken) return 0;
  if (is_placeholder(candidate.token)) {
    if (candidate.kind == Candidate::kModel) return model_chance(candidate.depth);
    return second_by_depth_[std::min(candidate.depth, kDepths - 1)].estimate(kSecondPrior, kPriorTrials);
  }
  return by_confidence_[candidate.kind][bin_of(candidate)].estimate(prior_of(candidate), kPriorTrials);
}

double Acceptance::model_chance(int depth) const {
  double chance = kModelPrior;
  for (int level = 0; level <= std::min(depth, kDepths - 1); ++level)
    chance = model_by_depth_[level].estimate(chance, level == 0 ? kModelPriorTrials : kPriorTrials);
  return chance;
}

void Acceptance::record(const Candidate& candidate, bool hit) {
  by_confidence_[candidate.kind][bin_of(candidate)].record(hit);
  if (!candidate.is_from_model()) return;
  (candidate.kind == Candidate::kModelSecond ? second_by_depth_
                                             : model_by_depth_)[std::min(candidate.depth, kDepths - 1)]
      .record(hit);
}

double Acceptance::chance_after_second(const Candidate& candidate) const {
  return after_second_[candidate.is_from_model() ? 1 : 0].estimate(kAfterSecondPrior, kPriorTrials);
}

void Acceptance::record_after_second(const Candidate& candidate, bool hit) {
  after_second_[candidate.is_from_model() ? 1 : 0].record(hit);
}

double Acceptance::rare_share() const { return rare_.estimate(kRarePrior, kPriorTrials); }

// Scales a small chance, and keeps a large one below 1.
double Calibration::adjust(double chance) const {
  return 1 - std::pow(1 - chance, (hits_ + kCalibrationPriorHits) / (expected_ + kCalibrationPriorHits));
}

void Calibration::record(double expected, bool hit) {
  hits_ += hit ? 1 : 0;
  expected_ += expected;
}

void Calibration::fade() {
  hits_ *= kCalibrationMemory;
  expected_ *= kCalibrationMemory;
}

}  // namespace outrider
