#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "speculation/acceptance.h"
#include "speculation/cost_model.h"
#include "speculation/proposer.h"

namespace outrider {

// Tokens for the target to verify: a chain, and second choices beside some of its tokens.
struct Draft {
  struct Branch {
    int depth;  // An alternative to chain[depth].
    TokenId token;
  };

  std::vector<TokenId> chain;
  std::vector<Branch> branches;

  int size() const { return static_cast<int>(chain.size() + branches.size()); }
};

// A proposer whose guesses take time.
struct DraftModel {
  explicit DraftModel(std::unique_ptr<Proposer> loaded);

  // These run the proposer, and learn from how long it took.
  std::vector<Guess> guess(std::span<Proposer::Track* const> tracks);
  void catch_up(Proposer::Track& track, int rows);

  std::unique_ptr<Proposer> proposer;
  Proposer::Needs needs;
  CostModel cost;
};

// How an adapter's requests are drafted for. What is null is the engine's default.
struct DraftChoice {
  std::shared_ptr<DraftModel> model;
  std::shared_ptr<const Adaptation> adaptation;  // Of that model.
  std::shared_ptr<Acceptances> acceptance;
};

// Speculation's state for one running sequence.
struct Drafting {
  // What was guessed at one depth, whether or not it is verified.
  struct Level {
    Candidate first;
    Candidate second;
  };

  Stream stream;
  std::shared_ptr<Acceptance> acceptance;
  std::unique_ptr<Proposer::Track> lookup;  // Either track may be null.
  std::shared_ptr<DraftModel> model;
  std::unique_ptr<Proposer::Track> model_track;
  Calibration lookup_calibration;
  Calibration model_calibration;
  bool keeps_up = true;  // Whether the model is worth feeding with the target's states.

  // Borrows cache slots after the sequence's tokens, if it can. They are asked for only as they are needed, since
  // taking a block may cost the prefix cache one.
  std::function<bool(int slots)> borrow_slots = [](int /*slots*/) { return true; };

  // The engine sets these before each step.
  int tokens_left = 0;
  int most_rows = 0;  // Of its draft. Zero unless the sequence is decoding.

  std::vector<Level> levels;
  Draft draft;

  double chance(const Candidate& candidate) const {
    return (candidate.is_from_model() ? model_calibration : lookup_calibration).adjust(acceptance->chance(candidate));
  }
  double model_chance(int depth) const { return model_calibration.adjust(acceptance->model_chance(depth)); }
};

}  // namespace outrider
