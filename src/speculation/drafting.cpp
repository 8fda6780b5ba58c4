#include "speculation/drafting.h"

#include <utility>

#include "base/stopwatch.h"

namespace outrider {

DraftModel::DraftModel(std::unique_ptr<Proposer> loaded)
    : proposer(std::move(loaded)), needs(proposer->needs()), cost(proposer->pass_size().value()) {}

std::vector<Guess> DraftModel::guess(std::span<Proposer::Track* const> tracks) {
  Work work;
  for (const Proposer::Track* track : tracks) work.add_sequence(track->backlog(), track->stream.length(), 1);
  std::vector<Guess> guesses(tracks.size());
  const Stopwatch stopwatch;
  proposer->guess(tracks, guesses);
  cost.observe(work, stopwatch.seconds());
  return guesses;
}

void DraftModel::catch_up(Proposer::Track& track, int rows) {
  const int before = track.backlog();
  const Stopwatch stopwatch;
  proposer->catch_up(track, rows);
  // A head only caches these rows, which says nothing about the cost of its guesses.
  if (needs.every_position) return;
  Work work;
  work.add_sequence(before - track.backlog(), track.stream.length() - track.backlog(), 0);
  cost.observe(work, stopwatch.seconds());
}

}  // namespace outrider
