#include "engine/commit.h"

#include <numeric>
#include <utility>

namespace outrider {
namespace {

// Returns whether the grammar has failed.
bool end_if_ungrammatical(Sequence& sequence) {
  const grammar::Cursor* grammar = sequence.sampler.grammar();
  if (grammar == nullptr || grammar->failure().empty()) return false;
  sequence.reply.end(FinishReason::kError, grammar->failure(), "structured_outputs");
  return true;
}

void end_in_failure(Sequence& sequence, Selection::Failure failure) {
  if (end_if_ungrammatical(sequence)) return;
  Reply& reply = sequence.reply;
  if (failure == Selection::Failure::kAllForbidden && sequence.sampler.grammar() != nullptr) {
    reply.end(
        FinishReason::kError,
        "The structured output has no way on that the vocabulary, allowed_token_ids, bad_words and min_tokens permit.",
        "structured_outputs");
  } else if (failure == Selection::Failure::kAllForbidden) {
    reply.end(FinishReason::kError, "allowed_token_ids, bad_words and min_tokens together forbid every token.",
              "allowed_token_ids");
  } else {
    reply.end(
        FinishReason::kError,
        "The model computed a value that is not finite. If it runs in float16, start the server with --dtype bfloat16; "
        "otherwise check its weights.");
  }
}

// Null, with the reply ended, if the row gave no token.
Selection* selection_of(Pass& pass, int row, Sequence& sequence) {
  Selection& selection = pass.selection(row);
  if (selection.failure == Selection::Failure::kNone) return &selection;
  end_in_failure(sequence, selection.failure);
  return nullptr;
}

void score_prompt(Pass& pass, Sequence& sequence, std::span<const int> rows) {
  for (const int row : rows) {
    if (!pass.scores_prompt(row)) continue;
    if (Selection* selection = selection_of(pass, row, sequence))
      sequence.reply.add_prompt_score(std::move(selection->scores));
    ++sequence.scored;
  }
}

// Verification is this walk: emit a row's token, and go on to the child that drafted the same one.
void emit_tokens(Pass& pass, Sequence& sequence, std::size_t index, std::vector<int>& path) {
  while (Selection* selection = selection_of(pass, path.back(), sequence)) {
    sequence.tokens.push_back(selection->token);
    sequence.sampler.append(selection->token);
    if (end_if_ungrammatical(sequence)) return;
    const std::optional<int> child = pass.child_of(index, path.back(), selection->token);
    sequence.reply.add(selection->token, std::move(selection->scores), child.has_value());
    if (sequence.reply.has_ended() || !child) return;
    path.push_back(*child);
    pass.move_to_own_slot(index, *child);
  }
}

// Positions that are computed again after a preemption have been reported already.
void report_states(const Pass& pass, Device& device, Sequence& sequence, std::span<const int> path) {
  const std::vector<int>& layers = sequence.request->hidden_states->layers;
  for (const int row : path) {
    if (pass.plan().rows[row].position < sequence.reported) continue;
    if (!layers.empty()) sequence.reply.add_states(device.download(pass.tapped_inputs(layers).slice(row, 1)));
    sequence.reply.add_states(device.download(pass.final_state(row)));
    ++sequence.reported;
  }
}

void count_drafts(EngineStats& totals, Sequence& sequence, int accepted) {
  const int drafted = sequence.drafting->draft.size();
  if (drafted == 0) return;
  sequence.reply.count_drafts(accepted, drafted - accepted);
  ++totals.drafts;
  totals.draft_tokens += drafted;
  totals.accepted_tokens += accepted;
  for (int position = 0; position < accepted; ++position) ++totals.accepted_tokens_by_position[position];
  if (ServedAdapter* adapter = sequence.request->adapter.get()) {
    ++adapter->drafts;
    adapter->draft_tokens += drafted;
    adapter->accepted_tokens += accepted;
  }
}

void report_progress(const Pass& pass, Speculator& speculator, Sequence& sequence, int emitted,
                     std::span<const int> path) {
  Drafting& drafting = *sequence.drafting;
  if (drafting.model && !drafting.model->needs.taps.empty()) {
    speculator.advance(drafting, emitted, {sequence.computed, pass.tapped_inputs(drafting.model->needs.taps), path});
  } else {
    const std::vector<int> rows = pass.final_state_rows(path);
    speculator.advance(drafting, emitted, {sequence.computed, pass.final_states(), rows});
  }
}

}  // namespace

void commit(StepContext& context, Pass& pass, const ScheduledSequence& entry, std::size_t index) {
  Sequence& sequence = *entry.sequence;
  const int size_before = sequence.size();
  std::vector<int> path(entry.rows);  // The rows that the cache keeps.
  std::iota(path.begin(), path.end(), pass.plan().sequences[index].first_row);
  score_prompt(pass, sequence, path);
  if (sequence.computed + entry.rows == size_before && !sequence.reply.has_ended()) {
    if (size_before == sequence.request->prompt_size && sequence.index == 0)
      context.totals.prompt_tokens += size_before;
    if (sequence.reply.tokens_left() == 0) {
      sequence.reply.end(FinishReason::kLength);
    } else {
      emit_tokens(pass, sequence, index, path);
    }
  }
  if (sequence.request->hidden_states) report_states(pass, context.model.device(), sequence, path);
  sequence.computed += static_cast<int>(path.size());
  const int emitted = sequence.size() - size_before;
  context.totals.generated_tokens += emitted;
  if (!sequence.drafting) return;
  count_drafts(context.totals, sequence, static_cast<int>(path.size()) - entry.rows);
  report_progress(pass, *context.speculator, sequence, emitted, path);
}

}  // namespace outrider
