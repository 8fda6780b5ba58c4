#include "engine/steps/planning.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "speculation/speculator.h"

namespace outrider {
namespace {

const Draft& draft_of(const Sequence& sequence) {
  static const Draft kNone;
  return sequence.drafting ? sequence.drafting->draft : kNone;
}

bool emits(const Step::Entry& entry) { return entry.is_last_chunk && entry.sequence->reply.tokens_left() > 0; }

void request_taps(const std::vector<int>& layers, Step& step, ForwardPass& pass) {
  if (step.first_taps.try_emplace(layers, pass.taps.size()).second)
    pass.taps.insert(pass.taps.end(), layers.begin(), layers.end());
}

// Notes the layers that the sequence's client and its draft model read. Returns whether they need every row's final
// state.
bool request_states(const Sequence& sequence, Step& step, ForwardPass& pass) {
  const std::optional<StateRequest>& wanted = sequence.request->hidden_states;
  if (wanted) request_taps(wanted->layers, step, pass);
  pass.keeps_routing |= wanted && wanted->routed_experts;
  if (!sequence.drafting || !sequence.drafting->model) return wanted.has_value();
  const NeuralProposer::Needs& needs = sequence.drafting->model->needs;
  if (!needs.taps.empty()) request_taps(needs.taps, step, pass);
  return wanted || (needs.taps.empty() && needs.every_position && sequence.drafting->keeps_up);
}

void add_rows(const Sequence& sequence, int rows, ForwardBatch& batch, Work& work) {
  if (const std::optional<DraftTree>& tree = sequence.in_flight) {
    batch.add_sequence({sequence.slot, 0, tree->depth > 0 ? tree->accepted() : kNoFuture, tree->depth});
    const TokenId token = placeholder_for(tree->last_token());
    batch.add_chain({&token, 1}, sequence.next_position());
  } else {
    batch.add_sequence({sequence.slot});
    batch.add_chain(std::span(sequence.tokens).subspan(sequence.next_position(), rows), sequence.next_position());
  }
  const int root = batch.size() - 1;
  const Draft& draft = draft_of(sequence);
  batch.add_chain(draft.chain, sequence.size());
  for (int depth = 0; depth < std::ssize(draft.chain); ++depth) work.add_draft_row(sequence.size() + depth);
  for (const Draft::Branch& branch : draft.branches) {
    batch.add_branch(branch.token, root + draft.parent_node(branch));
    work.add_draft_row(sequence.size() + branch.depth);
  }
  batch.sequences.back().state = sequence.table.state().value_or(kNoState);
  batch.sequences.back().drafts = draft.size();
  for (const BlockTable::Snapshot& snapshot : sequence.table.snapshots())
    batch.add_save({{snapshot.last_position()}, snapshot.state});
}

// Only the rows that are pooled are outputs. Returns the row after the last of them.
int plan_pooling(const PoolingRules& pooling, int computed, Step::Entry& entry, ForwardBatch& batch) {
  batch.sequences.back().second_text = pooling.second_text;
  if (pooling.sees_ahead && (computed > 0 || !entry.is_last_chunk))
    throw std::logic_error("an encoder's prompt has been split");
  for (int row = 0; pooling.sees_ahead && row < entry.rows; ++row)
    batch.rows[entry.first_row + row].ahead = entry.rows - 1 - row;
  if (pooling.keeps_tokens) return entry.rows;
  entry.skipped = std::clamp(pooling.begin - computed, 0, entry.rows);
  return std::clamp(pooling.end - computed, entry.skipped, entry.rows);
}

class SamplingPlanner {
 public:
  SamplingPlanner(Step& step, const std::optional<TypicalAcceptance>& typical) : step_(step), typical_(typical) {
    for (const Step::Entry& entry : step.entries)
      plan_.picks += emits(entry) ? 1 + draft_of(*entry.sequence).size() : 0;
    result_.futures = plan_.picks;
  }

  Sampling run() && {
    for (Step::Entry& entry : step_.entries) add(entry);
    plan_.nodes = step_.nodes;
    plan_.serial = step_.serial;
    return std::move(result_);
  }

 private:
  void add(Step::Entry& entry) {
    Sequence& sequence = *entry.sequence;
    entry.position = sequence.computed;
    entry.first_selection = static_cast<int>(plan_.rows.size());
    for (int row = entry.first_scored; row < entry.first_scored + entry.scored; ++row)
      add_row(entry, row, sequence.sampler.describe_given(sequence.tokens[entry.position + row + 1]));
    if (emits(entry)) add_tree(entry);
    if (sequence.request->hidden_states) add_reads(entry);
    if (const auto& pooling = sequence.request->pooling; pooling && !pooling->keeps_tokens) add_pool(*pooling, entry);

    sequence.computed += entry.rows;
    sequence.unsampled -= entry.rows;
    if (entry.is_last_chunk) sequence.in_flight = entry.tree;
    if (!sequence.drafting) return;
    Speculator::launch(*sequence.drafting, emits(entry) ? sequence.in_flight : std::nullopt);
    if (sequence.drafting->model_track) keep_states(entry, *sequence.drafting);
  }

  void add_row(const Step::Entry& entry, int row, RowSampling sampling) {
    plan_.rows.push_back({entry.first_output + row - entry.skipped, entry.sequence->adapter_id()});
    plan_.columns = std::max(plan_.columns, sampling.columns);
    result_.samplings.push_back({entry.sequence->slot, std::move(sampling)});
  }

  // Each node is described as though its ancestors had been emitted.
  void add_tree(Step::Entry& entry) {
    const Sequence& sequence = *entry.sequence;
    const Draft& draft = draft_of(sequence);
    const auto first = static_cast<int>(step_.nodes.size());
    const auto depth = static_cast<int>(draft.chain.size());
    entry.tree = {
        .first_node = first, .nodes = 1 + draft.size(), .depth = depth, .picks = first, .results = result_.futures};
    result_.futures += DraftTree::futures_for(depth);
    plan_.trees.push_back(entry.tree);
    if (depth > 0) plan_.drafted.push_back({entry.tree, entry.index, entry.position});
    if (!draft.branches.empty()) plan_.paths.push_back({entry.tree, sequence.slot, entry.position + entry.rows - 1});

    const auto add_node = [&](std::span<const TokenId> ahead, int parent, TokenId next_draft) {
      RowSampling sampling = sequence.sampler.describe(ahead);
      sampling.future = static_cast<int>(step_.nodes.size());
      if (typical_ && next_draft != kNoToken) {
        sampling.typical = typical_;
        sampling.typical->draft = next_draft;
      }
      add_row(entry, entry.rows - 1 + sampling.future - first, sampling);
      step_.nodes.push_back(ahead.empty() ? DraftNode{} : DraftNode{ahead.back(), parent});
    };
    for (int length = 0; length <= depth; ++length)
      add_node(std::span(draft.chain).first(length), length - 1, length < depth ? draft.chain[length] : kNoToken);
    for (const Draft::Branch& branch : draft.branches) {
      std::vector<TokenId> ahead{branch.token};
      for (int node = draft.parent_node(branch); node > 0; node = step_.nodes[first + node].parent)
        ahead.push_back(step_.nodes[first + node].token);
      std::ranges::reverse(ahead);
      add_node(ahead, draft.parent_node(branch), kNoToken);
    }
  }

  StateColumns columns_of(const std::vector<int>& layers) const {
    return layers.empty() ? StateColumns{} : StateColumns{step_.first_taps.at(layers), static_cast<int>(layers.size())};
  }

  // Positions that are computed again after a preemption have been reported already.
  void add_reads(Step::Entry& entry) {
    const std::vector<int>& layers = entry.sequence->request->hidden_states->layers;
    entry.first_read = static_cast<int>(plan_.reads.size());
    entry.unread = std::clamp(entry.sequence->reported - entry.position, 0, entry.rows);
    const int rows = entry.outputs - entry.unread;
    if (!layers.empty()) plan_.reads.push_back({columns_of(layers), entry.first_row + entry.unread, rows});
    plan_.reads.push_back(entry.sequence->request->hidden_states->routed_experts
                              ? SamplingPlan::StateRead{{.is_routing = true}, entry.first_row + entry.unread, rows}
                              : SamplingPlan::StateRead{{}, entry.first_output + entry.unread, rows});
  }

  void add_pool(const PoolingRules& pooling, Step::Entry& entry) {
    plan_.pools.push_back({.slot = entry.sequence->slot,
                           .adapter = entry.sequence->adapter_id(),
                           .first_output = entry.first_output,
                           .outputs = entry.outputs,
                           .begins = entry.outputs > 0 && entry.position <= pooling.begin,
                           .total = entry.is_last_chunk ? pooling.end - pooling.begin : 0});
    if (entry.is_last_chunk) entry.pooled = pooled_++;
  }

  // Those of its own rows, and then of as many drafts as could be accepted.
  void keep_states(const Step::Entry& entry, Drafting& drafting) {
    const StateColumns columns = columns_of(drafting.model->needs.taps);
    const bool has_last_output = entry.skipped + entry.outputs >= entry.rows;
    const int own = columns.taps > 0 ? entry.rows : has_last_output ? entry.rows - entry.skipped : 0;
    const int depth = entry.tree.depth;
    const std::vector<int> targets = drafting.model_track->expect_states(entry.sequence->computed + depth, own + depth);
    if (targets.empty()) return;

    const AdapterId owner = drafting.model->owner;
    auto kept = std::ranges::find(plan_.kept, owner, &SamplingPlan::KeptStates::owner);
    if (kept == plan_.kept.end()) kept = plan_.kept.insert(kept, {owner, columns});
    const int root = (columns.taps > 0 ? entry.first_row : entry.first_output - entry.skipped) + entry.rows - 1;
    for (int step = depth + 1 - static_cast<int>(targets.size()); step <= depth; ++step)
      kept->from.push_back(step > 0 ? FutureInt{root, entry.tree.node(step)} : FutureInt{root + step});
    kept->to.insert(kept->to.end(), targets.begin(), targets.end());
  }

  Step& step_;
  const std::optional<TypicalAcceptance>& typical_;
  Sampling result_;
  SamplingPlan& plan_ = result_.plan;
  int pooled_ = 0;
};

}  // namespace

ForwardPass plan_forward(const Batch& batch, TowerScheduler* tower, Step& step) {
  ForwardPass pass{.is_decoding = true, .serial = step.serial};
  step.work = batch.work;
  for (const ScheduledSequence& scheduled : batch.scheduled) {
    const Sequence& sequence = *scheduled.sequence;
    Step::Entry& entry = step.entries.emplace_back(scheduled.sequence, scheduled.rows, pass.batch.size(),
                                                   static_cast<int>(pass.batch.sequences.size()));
    add_rows(sequence, entry.rows, pass.batch, step.work);
    if (!sequence.request->images.empty()) tower->describe_rows(sequence, pass);
    pass.adapters.push_back(sequence.adapter_id());
    pass.is_decoding &= sequence.is_decoding();

    if (sequence.weights && (step.adapters.empty() || step.adapters.back() != sequence.weights))
      step.adapters.push_back(sequence.weights);
    entry.preemptions = sequence.preemptions;
    entry.is_last_chunk = entry.rows == sequence.pending();
    entry.first_scored = std::max(sequence.scored - sequence.next_position(), 0);
    entry.scored = std::max(
        std::min(entry.rows, sequence.request->prompt_size - 1 - sequence.next_position()) - entry.first_scored, 0);
    const bool all_states = request_states(sequence, step, pass);
    entry.skipped = all_states ? 0 : entry.scored > 0 ? entry.first_scored : entry.rows - 1;
    int end = all_states || emits(entry) ? pass.batch.sequences.back().rows : entry.skipped + entry.scored;
    if (const std::optional<PoolingRules>& pooling = sequence.request->pooling)
      end = plan_pooling(*pooling, sequence.next_position(), entry, pass.batch);
    entry.outputs = end - entry.skipped;
    entry.first_output = static_cast<int>(pass.batch.output_rows.size());
    for (int row = entry.skipped; row < end; ++row) pass.batch.output_rows.push_back({entry.first_row + row});
  }
  step.rows = pass.batch.size();
  return pass;
}

Sampling plan_sampling(Step& step, const std::optional<TypicalAcceptance>& typical) {
  return SamplingPlanner(step, typical).run();
}

}  // namespace outrider
