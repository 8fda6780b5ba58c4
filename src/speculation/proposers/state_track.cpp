#include "speculation/proposers/state_track.h"

#include <algorithm>

namespace outrider {
namespace {

// A track that stays behind is not being used, and forgets its states rather than hoard them. It waits a few steps
// first, since a busy step may have no time for a prompt that the head does need.
constexpr int kFewWaitingStates = 16;
constexpr int kMostStepsBehind = 8;

}  // namespace

// For a step's prompts, for some from earlier steps, and for the most that each sequence leaves waiting.
int StateTrack::lent_rows(const NeuralProposer::Limits& limits) {
  constexpr int kSpareStates = 1024;
  constexpr int kMostDraftingSequences = 1024;
  return limits.prompt_rows + kSpareStates +
         std::min(limits.sequences, kMostDraftingSequences) * (kFewWaitingStates + kMostStepsBehind + 1);
}

bool StateTrack::can_guess() const {
  return guesses_ == stream.chain.size() && cached_ + waiting() == stream.chain_begin() && backlog() > 0 &&
         tags_.has_room_to_guess(stream);
}

// Whichever state may be the last is left waiting.
void StateTrack::add_backlog(DraftPass& pass, int rows) {
  if (const int count = std::min(rows, ready() - stream.uncertain() - 1); count > 0) add_waiting(pass, count);
}

// Rows made from the head's own outputs are dropped even where their tokens were right: the target's states for them
// are better.
std::vector<int> StateTrack::expect_states(int end, int count) {
  guesses_ = 0;
  steps_behind_ = waiting() > kFewWaitingStates ? steps_behind_ + 1 : 0;
  if (end + 1 - count != cached_ + waiting() || steps_behind_ > kMostStepsBehind || count > store_.spare_rows()) {
    restart_at(end + 1);
    count = std::min(count, store_.spare_rows());
    first_position_ = cached_ -= count;
  }
  std::vector<int> rows(count);
  for (int& row : rows) waiting_.push_back(row = store_.borrow_row());
  return rows;
}

// Forgets the positions of the drafts that were rejected.
void StateTrack::advance(int computed, int /*accepted_chain*/) {
  cached_ = std::min(cached_, computed + 1);
  first_position_ = std::min(first_position_, cached_);
  for (; cached_ + waiting() > computed + 1; waiting_.pop_back()) store_.return_row(waiting_.back());
  tag_blocks();
}

int StateTrack::ready() {
  for (; !waiting_.empty() && cached_ < tags_.begin_of(stream); first_position_ = cached_) take_waiting();
  return waiting();
}

void StateTrack::add_waiting(DraftPass& pass, int count) {
  pass.add_rows(stream, cached_, count, begin_rows(cached_, count));
  take_states(pass, count);
}

void StateTrack::add_shifted(DraftPass& pass, std::span<const TokenId> tokens, int first) {
  const int uncertain = stream.uncertain();
  pass.add_shifted_rows(stream, tokens, first,
                        begin_rows(first - uncertain, static_cast<int>(tokens.size()) + uncertain));
  take_states(pass, waiting());
}

int StateTrack::take_waiting() {
  const int row = waiting_.front();
  waiting_.pop_front();
  store_.return_row(row);
  ++cached_;
  return row;
}

void StateTrack::restart_at(int position) {
  while (!waiting_.empty()) take_waiting();
  first_position_ = cached_ = position;
  steps_behind_ = 0;
}

int StateTrack::begin_rows(int first, int count) {
  // Only now, and not on admission: a stream that shares these blocks may have filled them since.
  if (cached_ == first_position_ && cached_ <= stream.committed())
    first_position_ = std::max(tags_.held_since(stream, cached_), 1);
  tags_.clear(stream, first, first + count);
  return std::max(first_position_, tags_.begin_of(stream));
}

void StateTrack::take_states(DraftPass& pass, int count) {
  for (int row = 0; row < count; ++row) pass.state_rows.push_back({take_waiting()});
  tag_blocks();
}

void StateTrack::tag_blocks() {
  if (cached_ > first_position_) tags_.set(stream, tagged_, first_position_ == 1 ? 0 : first_position_, cached_);
}

}  // namespace outrider
