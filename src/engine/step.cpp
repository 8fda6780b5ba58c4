#include "engine/step.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "base/stopwatch.h"

namespace outrider {
namespace {

constexpr int kNone = -1;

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

class Step {
 public:
  Step(StepContext& context, const Batch& batch)
      : context_(context), device_(context.model.device()), batch_(batch), work_(batch.work) {
    plan_.block_size = context.pool.block_size();
  }

  int run() {
    if (context_.speculator != nullptr) propose();
    const Stopwatch stopwatch;
    for (const Batch::Share& share : batch_.shares) add_rows(share);
    forward();
    select_tokens();
    device_.synchronize();  // A step without logits has waited for nothing yet.
    context_.cost.observe(work_, stopwatch.seconds());
    for (std::size_t i = 0; i < batch_.shares.size(); ++i) commit(batch_.shares[i], i);
    return static_cast<int>(plan_.rows.size());
  }

 private:
  // Where a row's results lie.
  struct Outputs {
    int state = kNone;
    int selection = kNone;
  };

  // A row that needs logits.
  struct Choice {
    int row;
    const Sequence* sequence;
    TokenId given = kNoToken;  // A token of the prompt to score.
    std::vector<TokenId> ahead;
    TokenId next_draft = kNoToken;
  };

  void propose() {
    Speculator& speculator = *context_.speculator;
    StepOutlook outlook{.cost = context_.cost, .work = batch_.work, .spare_rows = batch_.spare_rows};
    std::vector<Drafting*> drafting;
    for (const Batch::Share& share : batch_.shares) {
      Sequence& sequence = *share.sequence;
      outlook.decoding.add_sequence(1, sequence.size(), 1);
      const Submission& request = *sequence.request;
      if (!request.rules.params.speculation) continue;
      if (!sequence.drafting) {
        sequence.drafting =
            speculator.follow({sequence.tokens, request.prompt_size, request.scope, sequence.sampler, sequence.table,
                               &context_.between_layers},
                              sequence.computed, sequence.weights ? sequence.weights->draft : DraftChoice{});
        // Drafts make do with free blocks: they are never worth a preemption.
        sequence.drafting->borrow_slots = [&pool = context_.pool, &sequence](int slots) {
          return pool.grow_fully(sequence.table, sequence.size() + slots);
        };
      }
      sequence.drafting->tokens_left = sequence.reply.tokens_left();
      sequence.drafting->most_rows = sequence.is_decoding() ? speculator.largest_draft() : 0;
      drafting.push_back(sequence.drafting.get());
    }
    speculator.propose(drafting, outlook);
  }

  void add_rows(const Batch::Share& share) {
    const Sequence& sequence = *share.sequence;
    const auto first_row = static_cast<int>(plan_.rows.size());
    const int end = sequence.computed + share.rows;
    plan_.add_sequence(sequence.table.blocks());
    const int last_row =
        plan_.add_chain(std::span(sequence.tokens).subspan(sequence.computed, share.rows), sequence.computed);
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

  void add_draft_rows(const Sequence& sequence, int root) {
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
  bool request_states(const Drafting& drafting) {
    if (!drafting.model) return false;
    const Proposer::Needs& needs = drafting.model->needs;
    if (needs.taps.empty()) return needs.every_position && drafting.keeps_up;
    request_taps(needs.taps);
    return false;
  }

  void request_taps(const std::vector<int>& layers) {
    if (first_taps_.try_emplace(layers, taps_.size()).second) taps_.insert(taps_.end(), layers.begin(), layers.end());
  }

  Rows tapped_inputs(const std::vector<int>& layers) const {
    const int width = context_.model.hidden_size();
    return tapped_.columns(first_taps_.at(layers) * width, static_cast<int>(layers.size()) * width);
  }

  // The plan's rows again, in another group's blocks.
  StepPlan plan_for_group(int group) const {
    StepPlan plan = plan_;
    for (std::size_t i = 0; i < plan.sequences.size(); ++i) {
      StepPlan::Sequence& sequence = plan.sequences[i];
      const std::span<const int> blocks = batch_.shares[i].sequence->table.blocks(group);
      sequence.blocks.assign(blocks.begin(), blocks.end());
      const std::span rows = std::span(plan.rows).subspan(sequence.first_row, sequence.rows);
      int position = rows.front().position;
      for (StepPlan::Row& row : rows) row.slot = plan.slot_of(sequence, position++);
    }
    return plan;
  }

  void forward() {
    for (int group = 1; group < context_.pool.paging().groups(); ++group) group_plans_.push_back(plan_for_group(group));
    tapped_ = context_.tapped.rows(taps_.empty() ? 0 : static_cast<int>(plan_.rows.size()),
                                   static_cast<int>(taps_.size()) * context_.model.hidden_size());
    states_ = context_.model.forward(plan_, {.adapted = adapted_,
                                             .taps = taps_,
                                             .tapped = tapped_,
                                             .between_layers = context_.between_layers,
                                             .group_plans = group_plans_});
  }

  RowSampling describe(const Choice& choice) const {
    const Sampler& sampler = choice.sequence->sampler;
    if (choice.given != kNoToken) return sampler.describe_given(choice.given);
    RowSampling row = sampler.describe(choice.ahead);
    if (choice.next_draft != kNoToken) row.typical = context_.speculator->typical_acceptance();
    if (row.typical) row.typical->draft = choice.next_draft;
    return row;
  }

  void select_tokens() {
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

  // Null, with the reply ended, if the row gave no token.
  Selection* selection_of(int row, Sequence& sequence) {
    Selection& selection = selections_[outputs_[row].selection];
    if (selection.failure == Selection::Failure::kNone) return &selection;
    end_in_failure(sequence, selection.failure);
    return nullptr;
  }

  void commit(const Batch::Share& share, std::size_t index) {
    Sequence& sequence = *share.sequence;
    const int size_before = sequence.size();
    std::vector<int> path(share.rows);  // The rows that the cache keeps.
    std::iota(path.begin(), path.end(), plan_.sequences[index].first_row);
    for (const int row : path) {
      if (outputs_[row].selection == kNone || choices_[outputs_[row].selection].given == kNoToken) continue;
      if (Selection* selection = selection_of(row, sequence))
        sequence.reply.add_prompt_score(std::move(selection->scores));
      ++sequence.scored;
    }
    if (sequence.computed + share.rows == size_before && !sequence.reply.has_ended()) {
      if (size_before == sequence.request->prompt_size && sequence.index == 0)
        context_.totals.prompt_tokens += size_before;
      if (sequence.reply.tokens_left() == 0) {
        sequence.reply.end(FinishReason::kLength);
      } else {
        emit(sequence, index, path);
      }
    }
    if (sequence.request->hidden_states) report_states(sequence, path);
    sequence.computed += static_cast<int>(path.size());
    context_.totals.generated_tokens += sequence.size() - size_before;
    if (!sequence.drafting) return;
    count_drafts(sequence, static_cast<int>(path.size()) - share.rows);
    report_progress(sequence, sequence.size() - size_before, std::move(path));
  }

  // Verification is this walk: emit a row's token, and go on to the child that drafted the same one.
  void emit(Sequence& sequence, std::size_t index, std::vector<int>& path) {
    const int end_row = plan_.sequences[index].first_row + plan_.sequences[index].rows;
    while (Selection* selection = selection_of(path.back(), sequence)) {
      sequence.tokens.push_back(selection->token);
      sequence.sampler.append(selection->token);
      if (end_if_ungrammatical(sequence)) return;
      int child = path.back() + 1;
      while (child < end_row &&
             (plan_.rows[child].parent != path.back() || plan_.rows[child].token != selection->token))
        ++child;
      sequence.reply.add(selection->token, std::move(selection->scores), child < end_row);
      if (sequence.reply.has_ended() || child == end_row) return;
      path.push_back(child);
      move_to_own_slot(index, child);
    }
  }

  // A branch has only borrowed its slot.
  void move_to_own_slot(std::size_t index, int row) {
    const auto move_in = [&](const StepPlan& plan) {
      return SlotCopy{plan.rows[row].slot, plan.slot_of(plan.sequences[index], plan.rows[row].position)};
    };
    std::vector<SlotCopy> moves{move_in(plan_)};
    if (moves.front().from == moves.front().to) return;
    for (const StepPlan& plan : group_plans_) moves.push_back(move_in(plan));
    context_.model.stack().copy_slots(moves);
  }

  // Positions that are computed again after a preemption have been reported already.
  void report_states(Sequence& sequence, std::span<const int> path) {
    const std::vector<int>& layers = sequence.request->hidden_states->layers;
    for (const int row : path) {
      if (plan_.rows[row].position < sequence.reported) continue;
      if (!layers.empty()) sequence.reply.add_states(device_.download(tapped_inputs(layers).slice(row, 1)));
      sequence.reply.add_states(device_.download(states_.slice(outputs_[row].state, 1)));
      ++sequence.reported;
    }
  }

  void count_drafts(Sequence& sequence, int accepted) {
    const int drafted = sequence.drafting->draft.size();
    if (drafted == 0) return;
    sequence.reply.count_drafts(accepted, drafted - accepted);
    EngineStats& totals = context_.totals;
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

  void report_progress(Sequence& sequence, int emitted, std::vector<int> rows) {
    Drafting& drafting = *sequence.drafting;
    Rows states = states_;
    if (drafting.model && !drafting.model->needs.taps.empty()) {
      states = tapped_inputs(drafting.model->needs.taps);
    } else {
      for (int& row : rows) row = outputs_[row].state;
      rows.erase(rows.begin(), std::find(rows.rbegin(), rows.rend(), kNone).base());
    }
    context_.speculator->advance(drafting, emitted, {sequence.computed, states, rows});
  }

  StepContext& context_;
  Device& device_;
  const Batch& batch_;
  Work work_;
  StepPlan plan_;
  std::vector<StepPlan> group_plans_;  // For each group of layers after the first.
  std::vector<AdaptedRows> adapted_;
  std::vector<int> taps_;
  std::map<std::vector<int>, int> first_taps_;  // Where each reader's layers begin among them.
  std::vector<Outputs> outputs_;                // For each row of the plan.
  std::vector<Choice> choices_;
  std::vector<Selection> selections_;  // For each choice.
  Rows states_;
  Rows tapped_;
};

}  // namespace

StepContext::StepContext(Model& target, Speculator* drafts, BlockPool& blocks)
    : model(target),
      speculator(drafts),
      pool(blocks),
      cost(target.pass_size()),
      tapped(target.device()),
      chosen_states(target.device()),
      logits(target.device()) {
  if (speculator != nullptr) totals.accepted_tokens_by_position.resize(speculator->longest_chain());
}

int run_step(StepContext& context, const Batch& batch) {
  const DeviceUsage before = context.model.device().usage();
  const Stopwatch stopwatch;
  const int rows = Step(context, batch).run();
  const DeviceUsage after = context.model.device().usage();
  EngineStats& totals = context.totals;
  ++totals.steps;
  totals.step_seconds += stopwatch.seconds();
  totals.barriers += after.barriers - before.barriers;
  totals.parallel_seconds += after.parallel_seconds - before.parallel_seconds;
  return rows;
}

}  // namespace outrider
