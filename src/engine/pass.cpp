#include "engine/pass.h"

#include <algorithm>

namespace outrider {

Pass::Pass(StepContext& context, const Batch& batch)
    : context_(context), device_(context.model.device()), batch_(batch), work_(batch.work) {
  plan_.block_size = context.pool.block_size();
  for (const ScheduledSequence& entry : batch.scheduled) add_rows(entry);
  for (int group = 1; group < context.pool.paging().groups(); ++group) group_plans_.push_back(plan_for_group(group));
}

void Pass::run() {
  forward();
  select_tokens();
  device_.synchronize();  // A step without logits has waited for nothing yet.
}

void Pass::add_rows(const ScheduledSequence& entry) {
  const Sequence& sequence = *entry.sequence;
  const auto first_row = static_cast<int>(plan_.rows.size());
  const int end = sequence.computed + entry.rows;
  plan_.add_sequence(sequence.table.blocks());
  const int last_row =
      plan_.add_chain(std::span(sequence.tokens).subspan(sequence.computed, entry.rows), sequence.computed);
  const std::size_t first_choice = choices_.size();
  for (int position = std::max(sequence.computed, sequence.scored);
       position < std::min(end, sequence.request->prompt_size - 1); ++position) {
    choices_.push_back({first_row + position - sequence.computed, &sequence, sequence.tokens[position + 1]});
  }
  if (end == sequence.size() && sequence.reply.tokens_left() > 0) {
    choices_.push_back({last_row, &sequence});
    if (sequence.drafting) add_draft_rows(sequence, last_row);
  }

  if (sequence.weights)
    add_adapted_rows(adapted_, first_row, plan_.sequences.back().rows, sequence.weights->adaptation.get());
  outputs_.resize(plan_.rows.size());
  for (std::size_t i = first_choice; i < choices_.size(); ++i)
    outputs_[choices_[i].row].selection = static_cast<int>(i);
  bool all_states = sequence.drafting && request_states(*sequence.drafting);
  if (const auto& wanted = sequence.request->hidden_states) {
    request_taps(wanted->layers);
    all_states = true;
  }
  for (int row = first_row; row < std::ssize(plan_.rows); ++row) {
    if (!all_states && outputs_[row].selection == kNone) continue;
    outputs_[row].state = static_cast<int>(plan_.output_rows.size());
    plan_.output_rows.push_back(row);
  }
}

void Pass::add_draft_rows(const Sequence& sequence, int root) {
  const Draft& draft = sequence.drafting->draft;
  const auto add_choice = [&](int row, int depth, TokenId token) {
    choices_.push_back(
        {.row = row, .sequence = &sequence, .ahead = {draft.chain.begin(), draft.chain.begin() + depth}});
    choices_.back().ahead.push_back(token);
    work_.add_draft_row(sequence.size() + depth);
  };
  plan_.add_chain(draft.chain, sequence.size());
  for (int depth = 0; depth < std::ssize(draft.chain); ++depth) {
    choices_.back().next_draft = draft.chain[depth];
    add_choice(root + 1 + depth, depth, draft.chain[depth]);
  }
  for (const auto& [depth, token] : draft.branches) add_choice(plan_.add_branch(token, root + depth), depth, token);
}

// Notes the layers that the sequence's draft model reads. Returns whether it needs every row's final state instead.
bool Pass::request_states(const Drafting& drafting) {
  if (!drafting.model) return false;
  const Proposer::Needs& needs = drafting.model->needs;
  if (needs.taps.empty()) return needs.every_position && drafting.keeps_up;
  request_taps(needs.taps);
  return false;
}

void Pass::request_taps(const std::vector<int>& layers) {
  if (first_taps_.try_emplace(layers, taps_.size()).second) taps_.insert(taps_.end(), layers.begin(), layers.end());
}

Rows Pass::tapped_inputs(const std::vector<int>& layers) const {
  const int width = context_.model.hidden_size();
  return tapped_.columns(first_taps_.at(layers) * width, static_cast<int>(layers.size()) * width);
}

// The plan's rows again, in another group's blocks.
StepPlan Pass::plan_for_group(int group) const {
  StepPlan plan = plan_;
  for (std::size_t i = 0; i < plan.sequences.size(); ++i) {
    StepPlan::Sequence& sequence = plan.sequences[i];
    const std::span<const int> blocks = batch_.scheduled[i].sequence->table.blocks(group);
    sequence.blocks.assign(blocks.begin(), blocks.end());
    const std::span rows = std::span(plan.rows).subspan(sequence.first_row, sequence.rows);
    int position = rows.front().position;
    for (StepPlan::Row& row : rows) row.slot = plan.slot_of(sequence, position++);
  }
  return plan;
}

void Pass::forward() {
  tapped_ = context_.tapped.rows(taps_.empty() ? 0 : static_cast<int>(plan_.rows.size()),
                                 static_cast<int>(taps_.size()) * context_.model.hidden_size());
  states_ = context_.model.forward(plan_, {.adapted = adapted_,
                                           .taps = taps_,
                                           .tapped = tapped_,
                                           .between_layers = context_.between_layers,
                                           .group_plans = group_plans_});
}

RowSampling Pass::describe(const Choice& choice) const {
  const Sampler& sampler = choice.sequence->sampler;
  if (choice.given != kNoToken) return sampler.describe_given(choice.given);
  RowSampling row = sampler.describe(choice.ahead);
  if (choice.next_draft != kNoToken) row.typical = context_.speculator->typical_acceptance();
  if (row.typical) row.typical->draft = choice.next_draft;
  return row;
}

void Pass::select_tokens() {
  selections_.resize(choices_.size());
  for (int first = 0; first < std::ssize(choices_); first += kMostLogitRows) {
    const int count = std::min(kMostLogitRows, static_cast<int>(choices_.size()) - first);
    std::vector<int> plan_rows;
    std::vector<int> state_rows;
    int columns = context_.model.vocab_size();
    std::vector<RowSampling> rows;
    for (const Choice& choice : std::span(choices_).subspan(first, count)) {
      state_rows.push_back(outputs_[choice.row].state);
      plan_rows.push_back(choice.row);
      rows.push_back(describe(choice));
      columns = std::max(columns, rows.back().columns);
    }
    const Rows states = context_.chosen_states.rows(count, states_.width);
    const Rows logits = context_.logits.rows(count, columns);
    device_.gather_rows(states_, state_rows, states);
    context_.model.head().apply(
        {.input = states, .output = logits, .adapted = select_adapted_rows(adapted_, plan_rows)});
    device_.select_tokens(logits, rows, std::span(selections_).subspan(first, count));
  }
}

bool Pass::scores_prompt(int row) const {
  return outputs_[row].selection != kNone && choices_[outputs_[row].selection].given != kNoToken;
}

std::optional<int> Pass::child_of(std::size_t index, int row, TokenId token) const {
  const StepPlan::Sequence& sequence = plan_.sequences[index];
  for (int child = row + 1; child < sequence.first_row + sequence.rows; ++child) {
    if (plan_.rows[child].parent == row && plan_.rows[child].token == token) return child;
  }
  return {};
}

void Pass::move_to_own_slot(std::size_t index, int row) {
  const auto move_in = [&](const StepPlan& plan) {
    return SlotCopy{plan.rows[row].slot, plan.slot_of(plan.sequences[index], plan.rows[row].position)};
  };
  std::vector<SlotCopy> moves{move_in(plan_)};
  if (moves.front().from == moves.front().to) return;
  for (const StepPlan& plan : group_plans_) moves.push_back(move_in(plan));
  context_.model.cache().copy_slots(moves);
}

std::vector<int> Pass::final_state_rows(std::span<const int> rows) const {
  std::vector<int> places;
  for (const int row : rows) places.push_back(outputs_[row].state);
  places.erase(places.begin(), std::find(places.rbegin(), places.rend(), kNone).base());
  return places;
}

}  // namespace outrider
