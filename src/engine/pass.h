#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "engine/step.h"

namespace outrider {

// The model's work in one step: a row for each of a batch's tokens and drafts, and what comes out of those rows.
// The plan has a sequence for each that is scheduled. It changes no sequence, and its results last until the next pass.
class Pass {
 public:
  Pass(StepContext& context, const Batch& batch);

  // Returns once the device is done.
  void run();

  const StepPlan& plan() const { return plan_; }
  const Work& work() const { return work_; }

  bool scores_prompt(int row) const;
  // Of a row that scores the prompt, ends a sequence's tokens, or holds a draft.
  Selection& selection(int row) { return selections_[outputs_[row].selection]; }
  // The row that drafted `token` after `row`, in the plan's sequence `index`.
  std::optional<int> child_of(std::size_t index, int row, TokenId token) const;
  // A branch has only borrowed its slot, so one that is kept must move.
  void move_to_own_slot(std::size_t index, int row);

  // The inputs of layers that a sequence asked for, side by side, for every row of the plan.
  Rows tapped_inputs(const std::vector<int>& layers) const;
  Rows final_states() const { return states_; }
  // Where among them the last of `rows` lie, as far back as each has one.
  std::vector<int> final_state_rows(std::span<const int> rows) const;
  Rows final_state(int row) const { return states_.slice(outputs_[row].state, 1); }

 private:
  static constexpr int kNone = -1;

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

  void add_rows(const ScheduledSequence& entry);
  void add_draft_rows(const Sequence& sequence, int root);
  bool request_states(const Drafting& drafting);
  void request_taps(const std::vector<int>& layers);
  StepPlan plan_for_group(int group) const;
  void forward();
  RowSampling describe(const Choice& choice) const;
  void select_tokens();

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

}  // namespace outrider
