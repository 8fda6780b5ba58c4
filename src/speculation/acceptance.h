#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "device/futures.h"

// Learns how likely a guess is to be the target's token, given that the guesses before it were.
namespace outrider {

// A guessed token, with what bears on its chance.
struct Candidate {
  enum Kind : std::uint8_t {
    kLookup,
    kLookupSecond,
    kLookupOverruled,  // The model guessed another token.
    kModel,
    kModelAndLookup,
    kModelSecond,
    kKinds
  };

  TokenId token = kNoToken;
  Kind kind = kLookup;
  float confidence = 0;
  int depth = 0;  // Which is all that is known of a placeholder.

  bool is_from_model() const { return kind >= kModel; }
};

// A share of recent trials, which starts from a prior.
class HitRate {
 public:
  double estimate(double prior, double prior_trials) const {
    return (hits_ + prior_trials * prior) / (trials_ + prior_trials);
  }
  void record(bool hit) {
    hits_ = hits_ * kMemory + (hit ? 1 : 0);
    trials_ = trials_ * kMemory + 1;
  }

 private:
  static constexpr double kMemory = 0.99;

  double hits_ = 0;
  double trials_ = 0;
};

// Over one tenant's requests to one model or adapter.
class Acceptance {
 public:
  double chance(const Candidate& candidate) const;
  // Of the model's guess at this depth, before it is made.
  double model_chance(int depth) const;
  void record(const Candidate& candidate, bool hit);

  // Of a guess that was made after a wrong one, where the second choice was right instead.
  double chance_after_second(const Candidate& candidate) const;
  void record_after_second(const Candidate& candidate, bool hit);
  // Of the tokens that replies have lately had, those that a pruned head lacks.
  double rare_share() const;
  void record_token(bool is_rare) { rare_.record(is_rare); }

 private:
  static constexpr int kBins = 10;
  static constexpr int kDepths = 8;

  static int bin_of(const Candidate& candidate);

  std::array<std::array<HitRate, kBins>, Candidate::kKinds> by_confidence_;
  std::array<HitRate, kDepths> model_by_depth_;
  std::array<HitRate, kDepths> second_by_depth_;
  std::array<HitRate, 2> after_second_;  // Of lookup, and of the model.
  HitRate rare_;
};

// By tenant, since the drafts that a request gets would tell how predictable others' text has been.
using Acceptances = std::map<std::int64_t, Acceptance>;

// How much better or worse than expected one request's guesses have lately been.
class Calibration {
 public:
  double adjust(double chance) const;
  void record(double expected, bool hit);
  // Once a step, so that a request which stopped drafting after a bad run tries again.
  void fade();

 private:
  double hits_ = 0;
  double expected_ = 0;
};

}  // namespace outrider
