#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "speculation/acceptance.h"
#include "speculation/cost_model.h"
#include "speculation/lookup_proposer.h"
#include "speculation/neural_proposer.h"

namespace outrider {

// Tokens for the target to verify: a chain, second choices beside some of its tokens, and what may follow those.
struct Draft {
  struct Branch {
    static constexpr int kChain = -1;

    int depth;  // An alternative to chain[depth].
    TokenId token;
    int parent = kChain;  // Or an earlier branch.
  };

  std::vector<TokenId> chain;
  std::vector<Branch> branches;

  int size() const { return static_cast<int>(chain.size() + branches.size()); }
  // Nodes are the latest token, the chain, and then the branches.
  int parent_node(const Branch& branch) const {
    return branch.parent == Branch::kChain ? branch.depth : 1 + static_cast<int>(chain.size()) + branch.parent;
  }
};

// A neural proposer, with what its passes cost.
struct DraftModel {
  DraftModel(std::shared_ptr<NeuralProposer> loaded, AdapterId adapter);

  bool guesses_blocks() const { return needs.block_rows > 0; }
  int guesses_at_once() const { return guesses_blocks() ? needs.longest_chain : 1; }
  // Of a pass, from its work with a row for each stream's guess and with the whole head.
  Work actual_work(Work work) const;
  double seconds(const Work& work) const { return cost.seconds(actual_work(work)); }

  std::shared_ptr<NeuralProposer> proposer;
  AdapterId owner;
  NeuralProposer::Needs needs;
  CostModel cost;
  double pruned_share = 1;  // Of the head's bytes.
  bool is_pruned = false;   // For now.
};

// How an adapter's requests are drafted for. What is null is the engine's default.
struct DraftChoice {
  std::shared_ptr<DraftModel> model;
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
  std::unique_ptr<LookupProposer::Track> lookup;  // Either track may be null.
  std::shared_ptr<DraftModel> model;
  std::unique_ptr<NeuralProposer::Track> model_track;
  Calibration lookup_calibration;
  Calibration model_calibration;
  bool keeps_up = true;  // Whether the model is worth feeding with the target's states.

  // Borrows cache slots after the sequence's tokens, if it can. They are asked for only as they are needed, since
  // taking a block may cost the prefix cache one.
  std::function<bool(int slots)> borrow_slots = [](int /*slots*/) { return true; };

  // The engine sets these before each step.
  int tokens_left = 0;
  int most_rows = 0;  // Of its draft. Zero unless the sequence is decoding.

  // For the next step.
  std::vector<Guess> block;  // What the model has guessed at once, by depth.
  std::vector<Level> levels;
  Draft draft;
  std::vector<Level> levels_in_flight;

  bool has_guess() const { return stream.chain.size() < block.size(); }
  // Returns whether the model can guess the next token, with the slots that that takes borrowed.
  bool prepare_guess() const;
  double chance(const Candidate& candidate) const {
    return (candidate.is_from_model() ? model_calibration : lookup_calibration).adjust(acceptance->chance(candidate));
  }
  double model_chance(int depth) const { return model_calibration.adjust(acceptance->model_chance(depth)); }
};

// Bounds the memory of a pass that works off a backlog.
inline constexpr int kMostDraftRows = 512;

// Has neural proposers' passes run.
class DraftRunner {
 public:
  virtual ~DraftRunner() = default;

  // Whether each pass is waited for. Otherwise guesses are placeholders.
  virtual bool waits() const = 0;
  // The sequences share a model, and their chains are of one length. The rest of a block goes to its sequence.
  std::vector<Guess> guess(std::span<Drafting* const> sequences);
  // Works off up to `rows` of a backlog without guessing.
  void catch_up(Drafting& sequence, int rows);

 protected:
  // Which model, if any, is to learn how long a pass took.
  struct Timing {
    std::shared_ptr<DraftModel> model;
    Work work;
    bool counts_with_next = false;
  };

 private:
  // Each guess of the next pass takes two from here on.
  virtual int next_future() const = 0;
  std::vector<Guess> guess_at_once(std::span<Drafting* const> sequences);
  // With a row of `samplings` for each guess.
  virtual std::vector<Guess> run(DraftPass pass, std::vector<RowSampling> samplings, Timing timing) = 0;
};

}  // namespace outrider
