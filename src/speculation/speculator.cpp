#include "speculation/speculator.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "speculation/proposers/grammar_guide.h"
#include "speculation/proposers/ngram.h"

namespace outrider {
namespace {

constexpr int kLongestChain = 128;
constexpr int kDefaultCeiling = 16;
constexpr int kDefaultFixedChain = 5;
constexpr int kMostBranches = 8;
constexpr int kFixedCatchUpRows = 8192;

int choose_longest_chain(const SpeculationOptions& options, int proposer_limit) {
  if (!options.num_speculative_tokens) {
    if (options.adaptive) return kDefaultCeiling;
    return proposer_limit <= kLongestChain ? proposer_limit : kDefaultFixedChain;
  }
  const int wanted = *options.num_speculative_tokens;
  if (wanted < 1 || wanted > kLongestChain)
    fail("num_speculative_tokens must be from 1 to {}, not {}", kLongestChain, wanted);
  if (!options.adaptive && wanted > proposer_limit) {
    fail("this draft head guesses at most {} tokens; lower num_speculative_tokens from {}", proposer_limit, wanted);
  }
  return wanted;
}

std::optional<TypicalAcceptance> read_acceptance_method(const SpeculationOptions& options) {
  if (options.acceptance_method == "rejection_sampler") return {};
  if (options.acceptance_method != "typical_acceptance_sampler") {
    fail("unknown acceptance method \"{}\"; choose rejection_sampler or typical_acceptance_sampler",
         options.acceptance_method);
  }
  return TypicalAcceptance{.threshold = static_cast<float>(options.posterior_threshold),
                           .alpha = static_cast<float>(options.posterior_alpha)};
}

// Every guess up to the first wrong one can be judged, also those that the target was not given.
void learn(Drafting& sequence, std::span<const TokenId> emitted) {
  sequence.lookup_calibration.fade();
  sequence.model_calibration.fade();
  for (int depth = 0; depth < std::min(std::ssize(sequence.levels), std::ssize(emitted)); ++depth) {
    const auto& [first, second] = sequence.levels[depth];
    const bool hit = first.token == emitted[depth];
    (first.is_from_model() ? sequence.model_calibration : sequence.lookup_calibration)
        .record(sequence.acceptance->chance(first), hit);
    sequence.acceptance->record(first, depth, hit);
    if (second.token != kNoToken) sequence.acceptance->record(second, depth, second.token == emitted[depth]);
    if (!hit) return;
  }
}

}  // namespace

Speculator::Speculator(const SpeculationOptions& options, std::unique_ptr<Proposer> proposer)
    : options_(options),
      needs_(proposer->needs()),
      longest_chain_(choose_longest_chain(options, needs_.longest_chain)),
      typical_(read_acceptance_method(options)) {
  if (!proposer->pass_size()) {
    lookup_ = guide_by_grammar(std::move(proposer));
    return;
  }
  model_ = std::make_shared<DraftModel>(std::move(proposer));
  if (options.adaptive) lookup_ = guide_by_grammar(make_ngram_proposer(options));
}

int Speculator::largest_draft() const { return longest_chain_ + (options_.adaptive ? kMostBranches : 0); }

void Speculator::allocate_cache(int blocks, int block_size) {
  if (model_) model_->proposer->allocate_cache(blocks, block_size);
}

std::unique_ptr<Drafting> Speculator::follow(Stream stream, int computed, const DraftChoice& choice, int tenant) {
  stream.adaptation = choice.adaptation.get();
  const std::shared_ptr<Acceptances>& learned = choice.acceptance ? choice.acceptance : acceptance_;
  auto sequence = std::make_unique<Drafting>(Drafting{.stream = std::move(stream),
                                                      .acceptance = {learned, &(*learned)[tenant]},
                                                      .model = choice.model ? choice.model : model_});
  if (sequence->model) sequence->model_track = sequence->model->proposer->follow(sequence->stream, computed);
  if (lookup_ && (options_.adaptive || !sequence->model))
    sequence->lookup = lookup_->follow(sequence->stream, computed);
  return sequence;
}

void Speculator::propose(std::span<Drafting* const> sequences, StepOutlook outlook) {
  if (options_.disable_by_batch_size && outlook.decoding.rows > *options_.disable_by_batch_size) return;
  std::vector<Drafting*> eligible;
  for (Drafting* sequence : sequences) {
    if (options_.max_model_len) {
      sequence->tokens_left = std::min(sequence->tokens_left, *options_.max_model_len - sequence->stream.committed());
    }
    if (sequence->tokens_left > 1) eligible.push_back(sequence);
  }
  if (eligible.empty()) return;
  outlook.longest_chain = longest_chain_;
  if (options_.adaptive) {
    planner_.plan(eligible, outlook, lookup_.get());
  } else {
    std::ranges::stable_sort(eligible, {}, &Drafting::model);
    for (auto first = eligible.begin(); first != eligible.end();) {
      const auto end = std::ranges::upper_bound(eligible, (*first)->model, {}, &Drafting::model);
      propose_fixed_chains({std::exchange(first, end), end}, outlook.spare_rows);
    }
  }
}

// The sequences share a proposer.
void Speculator::propose_fixed_chains(std::span<Drafting* const> sequences, int& spare_rows) {
  DraftModel* model = sequences.front()->model.get();
  for (Drafting* sequence : sequences) {
    // A decoding sequence's backlog rides along with its guess.
    if (model != nullptr && (sequence->most_rows == 0 || spare_rows == 0))
      model->catch_up(*sequence->model_track, kFixedCatchUpRows);
  }
  for (int depth = 0; depth < longest_chain_; ++depth) {
    std::vector<Drafting*> growing;
    std::vector<Proposer::Track*> tracks;
    for (Drafting* sequence : sequences) {
      Proposer::Track* track = model != nullptr ? sequence->model_track.get() : sequence->lookup.get();
      if (sequence->draft.size() == depth && depth < std::min(sequence->most_rows, sequence->tokens_left - 1) &&
          std::ssize(tracks) < spare_rows && track->can_guess() &&
          (model == nullptr || sequence->borrow_slots(depth))) {
        growing.push_back(sequence);
        tracks.push_back(track);
      }
    }
    if (tracks.empty()) return;
    std::vector<Guess> guesses(tracks.size());
    (model != nullptr ? *model->proposer : *lookup_).guess(tracks, guesses);
    for (std::size_t i = 0; i < guesses.size(); ++i) {
      if (guesses[i].token == kNoToken || !growing[i]->borrow_slots(depth + 1)) continue;
      growing[i]->stream.chain.push_back(guesses[i].token);
      growing[i]->draft.chain.push_back(guesses[i].token);
      --spare_rows;
    }
  }
}

void Speculator::advance(Drafting& sequence, int emitted, const Progress& progress) {
  learn(sequence, std::span(sequence.stream.tokens).last(emitted));
  sequence.levels.clear();
  sequence.stream.chain.clear();
  sequence.draft = {};
  if (sequence.lookup) sequence.lookup->advance(progress);
  if (sequence.model_track) sequence.model_track->advance(progress);
}

void Speculator::finish(Drafting& sequence) {
  if (sequence.lookup) sequence.lookup->finish();
  if (sequence.model_track && sequence.keeps_up) sequence.model_track->finish();
}

}  // namespace outrider
