#include "speculation/drafting.h"

#include <algorithm>
#include <utility>

namespace outrider {
namespace {

// By the request's own sampling rules and noise. Sharing the noise is what makes a sampled draft likely to equal the
// target's sample.
void describe_guesses(const Stream& stream, int count, int first_future, std::vector<RowSampling>& rows) {
  std::vector<TokenId> ahead;
  for (int position = stream.committed(); position < stream.length(); ++position) ahead.push_back(stream.at(position));
  for (int guess = 0; guess < count; ++guess) {
    RowSampling row = stream.sampler.describe(ahead);
    row.position = {row.position.value - stream.uncertain(), stream.shift()};
    row.report.reset();
    row.rank_choices = true;
    row.future = first_future + 2 * static_cast<int>(rows.size());
    ahead.push_back(placeholder_for(row.future));
    rows.push_back(std::move(row));
  }
}

}  // namespace

DraftModel::DraftModel(std::shared_ptr<NeuralProposer> loaded, AdapterId adapter)
    : proposer(std::move(loaded)), owner(adapter), needs(proposer->needs()), cost(proposer->pass_size()) {
  if (const Linear* pruned = proposer->pruned_head())
    pruned_share = static_cast<double>(pruned->bytes()) / proposer->pass_size().head.bytes;
}

Work DraftModel::actual_work(Work work) const {
  const int more = std::max(needs.block_rows - 1, 0);
  work.rows += more * work.logit_rows;
  work.pairs += more * work.cached_tokens;
  work.logit_rows *= 1 + more;
  work.head_share = is_pruned ? pruned_share : 1;
  return work;
}

// Taking a block may cost the model its earlier ones.
bool Drafting::prepare_guess() const {
  return model_track->can_guess() && borrow_slots(static_cast<int>(stream.chain.size()) + model->needs.block_rows) &&
         model_track->can_guess();
}

std::vector<Guess> DraftRunner::guess(std::span<Drafting* const> sequences) {
  const DraftModel& model = *sequences.front()->model;
  if (!model.guesses_blocks()) return guess_at_once(sequences);
  const std::size_t at_once = kMostDraftRows / model.needs.block_rows;
  for (std::size_t first = 0; first < sequences.size() && !sequences[first]->has_guess(); first += at_once) {
    const std::span<Drafting* const> some = sequences.subspan(first, std::min(at_once, sequences.size() - first));
    const std::vector<Guess> guesses = guess_at_once(some);
    for (auto next = guesses.begin(); Drafting * sequence : some) {
      sequence->block.assign(next, next + model.guesses_at_once());
      next += model.guesses_at_once();
    }
  }
  std::vector<Guess> guesses;
  for (const Drafting* sequence : sequences) guesses.push_back(sequence->block[sequence->stream.chain.size()]);
  return guesses;
}

std::vector<Guess> DraftRunner::guess_at_once(std::span<Drafting* const> sequences) {
  const std::shared_ptr<DraftModel>& model = sequences.front()->model;
  DraftPass context{.owner = model->owner};
  int rows = 0;
  for (Drafting* sequence : sequences) {
    NeuralProposer::Track& track = *sequence->model_track;
    if (rows + track.backlog() > kMostDraftRows) catch_up(*sequence, track.backlog());
    rows += track.backlog() + sequence->stream.uncertain();
    track.add_context(context);
  }
  if (context.batch.size() > 0) run(std::move(context), {}, {.counts_with_next = true});

  DraftPass pass{.owner = model->owner,
                 .depth = static_cast<int>(sequences.front()->stream.chain.size()),
                 .reads_target_cache = model->needs.reads_target_cache,
                 .is_pruned = model->is_pruned};
  std::vector<RowSampling> samplings;
  Work work;
  for (Drafting* sequence : sequences) {
    sequence->model_track->add_guess(pass);
    const int own_rows = pass.batch.sequences.back().rows - std::max(model->needs.block_rows - 1, 0);
    work.add_sequence(own_rows, sequence->stream.length(), 1);
    describe_guesses(sequence->stream, model->guesses_at_once(), next_future(), samplings);
  }
  return run(std::move(pass), std::move(samplings), {model, model->actual_work(work)});
}

// A head's rows are cheap, and its store has little room, so it always does all of them.
void DraftRunner::catch_up(Drafting& sequence, int rows) {
  const bool is_head = sequence.model->needs.every_position;
  for (; is_head || rows > 0; rows -= kMostDraftRows) {
    DraftPass pass{.owner = sequence.model->owner};
    sequence.model_track->add_backlog(pass, is_head ? kMostDraftRows : std::min(rows, kMostDraftRows));
    if (pass.batch.size() == 0) return;
    // A head only caches these rows, which says nothing about the cost of its guesses.
    Timing timing{is_head ? nullptr : sequence.model};
    timing.work.add_sequence(pass.batch.size(), pass.batch.rows.back().position + 1, 0);
    run(std::move(pass), {}, std::move(timing));
  }
}

}  // namespace outrider
