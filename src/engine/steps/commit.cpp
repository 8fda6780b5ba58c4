#include "engine/steps/commit.h"

#include <algorithm>
#include <span>
#include <utility>

#include "engine/search/beam_sequences.h"
#include "speculation/speculator.h"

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

// Returns false, with the reply ended, if the row gave no token.
bool gave_token(const Selection& selection, Sequence& sequence) {
  if (selection.failure != Selection::Failure::kNone) end_in_failure(sequence, selection.failure);
  return selection.failure == Selection::Failure::kNone;
}

void score_prompt(std::span<Selection> selections, Sequence& sequence) {
  for (Selection& selection : selections) {
    if (gave_token(selection, sequence)) sequence.reply.add_prompt_score(std::move(selection.scores));
    ++sequence.scored;
  }
}

// The device has taken the same walk, but only the host knows where the reply stops. Returns the accepted nodes.
std::vector<int> emit_tokens(std::span<const DraftNode> nodes, std::span<Selection> selections, Sequence& sequence) {
  std::vector<int> path;
  for (int node = 0; gave_token(selections[node], sequence);) {
    Selection& selection = selections[node];
    sequence.tokens.push_back(selection.token);
    sequence.sampler.append(selection.token);
    if (end_if_ungrammatical(sequence)) break;
    node = child_of(nodes.data(), static_cast<int>(nodes.size()), node, selection.token);
    sequence.reply.add(selection.token, std::move(selection.scores), node != 0);
    if (sequence.reply.has_ended() || node == 0) break;
    path.push_back(node);
  }
  return path;
}

void report_states(const Step::Entry& entry, std::span<const int> path, const StepOutput& output) {
  Sequence& sequence = *entry.sequence;
  const int reads = sequence.request->hidden_states->layers.empty() ? 1 : 2;
  for (int kept = entry.unread; kept < entry.rows + std::ssize(path); ++kept) {
    if (entry.position + kept < sequence.reported) continue;
    const int row = kept < entry.rows ? kept : entry.rows - 1 + path[kept - entry.rows];
    for (const std::vector<float>& states : std::span(output.states).subspan(entry.first_read, reads)) {
      const std::size_t width = states.size() / (entry.outputs - entry.unread);
      sequence.reply.add_states(std::span(states).subspan((row - entry.unread) * width, width));
    }
    ++sequence.reported;
  }
}

void report_pooled(const PoolingRules& pooling, const Step::Entry& entry, const StepOutput& output) {
  Sequence& sequence = *entry.sequence;
  const auto width = static_cast<std::size_t>(pooling.width);
  std::vector<float> pooled = pooling.keeps_tokens
                                  ? pooling.finish(sequence.reply.take_states())
                                  : pooling.finish(std::span(output.pooled).subspan(entry.pooled * width, width));
  if (pooled.empty()) return end_in_failure(sequence, Selection::Failure::kNotFinite);
  sequence.reply.set_pooled(std::move(pooled));
  sequence.reply.end(FinishReason::kLength);
}

void count_drafts(EngineStats& totals, Sequence& sequence, int accepted, int drafted) {
  if (drafted <= 0) return;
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

}  // namespace

void commit(const Step& step, const Step::Entry& entry, StepOutput& output, EngineStats& totals) {
  Sequence& sequence = *entry.sequence;
  sequence.in_flight.reset();
  const int size_before = sequence.size();
  const std::span selections =
      std::span(output.sampled.selections).subspan(entry.first_selection, entry.scored + entry.tree.nodes);
  score_prompt(selections.first(entry.scored), sequence);
  std::vector<int> path;
  if (entry.is_last_chunk && !sequence.reply.has_ended()) {
    if (size_before == sequence.request->prompt_size && sequence.index == 0) totals.prompt_tokens += size_before;
    if (sequence.request->beams) {
      if (gave_token(selections.back(), sequence))
        sequence.request->beams->offer(sequence, std::move(selections.back().scores.top));
    } else if (entry.tree.nodes > 0) {
      path = emit_tokens(std::span(step.nodes).subspan(entry.tree.first_node, entry.tree.nodes),
                         selections.subspan(entry.scored), sequence);
    }
  }
  if (sequence.request->hidden_states) report_states(entry, path, output);
  if (entry.is_last_chunk && entry.tree.nodes == 0) {
    const std::optional<PoolingRules>& pooling = sequence.request->pooling;
    pooling ? report_pooled(*pooling, entry, output) : sequence.reply.end(FinishReason::kLength);
  }
  const auto accepted = static_cast<int>(path.size());
  const int emitted = static_cast<int>(sequence.tokens.size()) - size_before;
  sequence.computed += accepted;
  totals.generated_tokens += emitted;
  if (!sequence.drafting) return;
  count_drafts(totals, sequence, accepted, entry.tree.nodes - 1);
  const auto of_chain = std::ranges::count_if(path, [&](int node) { return node <= entry.tree.depth; });
  Speculator::advance(*sequence.drafting, emitted, sequence.computed, static_cast<int>(of_chain));
}

}  // namespace outrider
