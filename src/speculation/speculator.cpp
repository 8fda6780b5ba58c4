#include "speculation/speculator.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "speculation/proposers/grammar_guide.h"
#include "speculation/proposers/ngram.h"
#include "speculation/proposers/suffix.h"

namespace outrider {
namespace {

constexpr int kLongestChain = 128;
// An edit repeats long runs of a file, which lookup guesses for nothing.
constexpr int kDefaultCeiling = 96;
constexpr int kDefaultGuesses = 16;
constexpr int kDefaultFixedChain = 5;
constexpr int kMostBranches = 16;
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

void learn_after_second(Drafting& sequence, std::span<const TokenId> emitted, int depth) {
  for (bool hit = true; hit && depth < std::min(std::ssize(sequence.levels_in_flight), std::ssize(emitted)); ++depth) {
    const Candidate& guess = sequence.levels_in_flight[depth].first;
    hit = guess.token == emitted[depth];
    sequence.acceptance->record_after_second(guess, hit);
  }
}

// Every guess up to the first wrong one can be judged, also those that the target was not given.
void learn(Drafting& sequence, std::span<const TokenId> emitted) {
  sequence.lookup_calibration.fade();
  sequence.model_calibration.fade();
  if (const Linear* pruned = sequence.model ? sequence.model->proposer->pruned_head() : nullptr) {
    for (const TokenId token : emitted) sequence.acceptance->record_token(token >= pruned->outputs());
  }
  for (int depth = 0; depth < std::min(std::ssize(sequence.levels_in_flight), std::ssize(emitted)); ++depth) {
    const auto& [first, second] = sequence.levels_in_flight[depth];
    const bool hit = first.token == emitted[depth];
    (first.is_from_model() ? sequence.model_calibration : sequence.lookup_calibration)
        .record(sequence.acceptance->chance(first), hit);
    sequence.acceptance->record(first, hit);
    if (second.token != kNoToken) sequence.acceptance->record(second, second.token == emitted[depth]);
    if (hit) continue;
    if (second.token == emitted[depth]) learn_after_second(sequence, emitted, depth + 1);
    return;
  }
}

}  // namespace

Speculator::Speculator(const SpeculationOptions& options, std::shared_ptr<NeuralProposer> model)
    : options_(options),
      needs_(model ? model->needs() : NeuralProposer::Needs{}),
      longest_chain_(choose_longest_chain(options, needs_.longest_chain)),
      typical_(read_acceptance_method(options)) {
  if (model) model_ = std::make_shared<DraftModel>(std::move(model), 0);
  if (model_ && !options.adaptive) return;
  lookup_ = guide_by_grammar(options.method == "suffix" ? make_suffix_proposer(options) : make_ngram_proposer(options));
}

int Speculator::most_drafts(const SpeculationOptions& options) {
  if (options.method == "none") return 0;
  return std::clamp(options.num_speculative_tokens.value_or(options.adaptive ? kDefaultCeiling : kLongestChain), 0,
                    kLongestChain) +
         kMostBranches;
}

int Speculator::most_guesses(const SpeculationOptions& options) {
  if (options.method == "none") return 0;
  return std::clamp(options.num_speculative_tokens.value_or(options.adaptive ? kDefaultGuesses : kLongestChain), 0,
                    kLongestChain);
}

StepOutlook Speculator::with_limits(StepOutlook outlook) const {
  outlook.longest_chain = longest_chain_;
  outlook.most_guesses = most_guesses(options_);
  return outlook;
}

int Speculator::largest_draft() const { return longest_chain_ + (options_.adaptive ? kMostBranches : 0); }

std::unique_ptr<Drafting> Speculator::follow(Stream stream, int computed, const DraftChoice& choice,
                                             std::int64_t tenant) {
  const std::shared_ptr<Acceptances>& learned = choice.acceptance ? choice.acceptance : acceptance_;
  auto sequence = std::make_unique<Drafting>(Drafting{.stream = std::move(stream),
                                                      .acceptance = {learned, &(*learned)[tenant]},
                                                      .model = choice.model ? choice.model : model_});
  if (sequence->model) sequence->model_track = sequence->model->proposer->follow(sequence->stream, computed);
  if (lookup_ && (options_.adaptive || !sequence->model)) sequence->lookup = lookup_->follow(sequence->stream);
  return sequence;
}

std::vector<Drafting*> Speculator::eligible_among(std::span<Drafting* const> sequences,
                                                  const StepOutlook& outlook) const {
  std::vector<Drafting*> eligible;
  if (options_.disable_by_batch_size && outlook.decoding.rows > *options_.disable_by_batch_size) return eligible;
  for (Drafting* sequence : sequences) {
    if (options_.max_model_len)
      sequence->tokens_left = std::min(sequence->tokens_left, *options_.max_model_len - sequence->stream.chain_begin());
    if (sequence->tokens_left > 1) eligible.push_back(sequence);
  }
  return eligible;
}

bool Speculator::needs_tokens(std::span<Drafting* const> sequences, StepOutlook outlook, double idle_seconds) {
  const std::vector<Drafting*> eligible = eligible_among(sequences, outlook);
  if (eligible.empty()) return false;
  if (options_.adaptive) return planner_.is_lookup_worth(eligible, with_limits(outlook), idle_seconds);
  return std::ranges::any_of(eligible, [](const Drafting* sequence) { return sequence->lookup != nullptr; });
}

void Speculator::propose(std::span<Drafting* const> sequences, StepOutlook outlook, DraftRunner& runner) {
  std::vector<Drafting*> eligible = eligible_among(sequences, outlook);
  if (eligible.empty()) return;
  if (options_.adaptive) {
    planner_.plan(eligible, with_limits(outlook), runner);
  } else {
    std::ranges::stable_sort(eligible, {}, &Drafting::model);
    for (auto first = eligible.begin(); first != eligible.end();) {
      const auto end = std::ranges::upper_bound(eligible, (*first)->model, {}, &Drafting::model);
      propose_fixed_chains({std::exchange(first, end), end}, outlook.spare_rows, runner);
    }
  }
}

// The sequences share a proposer.
void Speculator::propose_fixed_chains(std::span<Drafting* const> sequences, int& spare_rows,
                                      DraftRunner& runner) const {
  const bool has_model = sequences.front()->model != nullptr;
  for (Drafting* sequence : sequences) {
    // A decoding sequence's backlog rides along with its guess.
    if (has_model && (sequence->most_rows == 0 || spare_rows == 0)) runner.catch_up(*sequence, kFixedCatchUpRows);
  }
  for (int depth = 0; depth < longest_chain_; ++depth) {
    std::vector<Drafting*> growing;
    for (Drafting* sequence : sequences) {
      if (sequence->draft.size() == depth && depth < std::min(sequence->most_rows, sequence->tokens_left - 1) &&
          std::ssize(growing) < spare_rows &&
          (has_model ? sequence->has_guess() || sequence->prepare_guess() : !sequence->stream.in_flight)) {
        growing.push_back(sequence);
      }
    }
    if (growing.empty()) return;
    std::vector<Guess> guesses = has_model ? runner.guess(growing) : std::vector<Guess>();
    while (guesses.size() < growing.size()) guesses.push_back(growing[guesses.size()]->lookup->guess());
    for (std::size_t i = 0; i < guesses.size(); ++i) {
      if (guesses[i].token == kNoToken || !growing[i]->borrow_slots(depth + 1)) continue;
      growing[i]->stream.chain.push_back(guesses[i].token);
      growing[i]->draft.chain.push_back(guesses[i].token);
      --spare_rows;
    }
  }
}

void Speculator::resolve(Drafting& sequence, const std::function<std::pair<TokenId, float>(int future)>& guess_for) {
  const auto resolve_token = [&](TokenId& token) {
    if (is_placeholder(token)) token = guess_for(future_token(token).future).first;
  };
  std::ranges::for_each(sequence.draft.chain, resolve_token);
  for (Draft::Branch& branch : sequence.draft.branches) resolve_token(branch.token);
  for (Drafting::Level& level : sequence.levels) {
    for (Candidate* candidate : {&level.first, &level.second}) {
      if (is_placeholder(candidate->token))
        std::tie(candidate->token, candidate->confidence) = guess_for(future_token(candidate->token).future);
    }
  }
}

void Speculator::launch(Drafting& sequence, const std::optional<DraftTree>& tree) {
  sequence.levels_in_flight = std::exchange(sequence.levels, {});
  sequence.block.clear();
  sequence.draft = {};
  sequence.stream.chain.clear();
  sequence.stream.in_flight = tree;
}

void Speculator::advance(Drafting& sequence, int emitted, int computed, int accepted_chain) {
  learn(sequence, std::span(sequence.stream.tokens).last(emitted));
  sequence.stream.in_flight.reset();
  if (sequence.model_track) sequence.model_track->advance(computed, accepted_chain);
}

// A head completes the blocks that the next turn of a conversation will be given.
void Speculator::finish(Drafting& sequence, DraftRunner& runner) {
  if (sequence.lookup) sequence.lookup->finish();
  if (sequence.model && sequence.model->needs.every_position && sequence.keeps_up) runner.catch_up(sequence, 0);
}

}  // namespace outrider
