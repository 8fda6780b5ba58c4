#include "device/step_plan.h"

#include <cassert>

namespace outrider {

void StepPlan::add_sequence(std::span<const int> blocks, int first_position) {
  sequences.push_back({.first_row = static_cast<int>(rows.size()),
                       .first_position = first_position,
                       .blocks = {blocks.begin(), blocks.end()}});
}

int StepPlan::add_chain(std::span<const TokenId> tokens, int position) {
  Sequence& sequence = sequences.back();
  assert(sequence.rows == sequence.chain_rows);
  for (const TokenId token : tokens) {
    const int parent = sequence.rows == 0 ? kNoParent : static_cast<int>(rows.size()) - 1;
    rows.push_back({token, position, parent, slot_of(sequence, position)});
    ++position;
    sequence.chain_rows = ++sequence.rows;
  }
  return static_cast<int>(rows.size()) - 1;
}

int StepPlan::add_branch(TokenId token, int parent) {
  Sequence& sequence = sequences.back();
  const int borrowed = rows[sequence.first_row].position + sequence.rows++;
  rows.push_back({token, rows[parent].position + 1, parent, slot_of(sequence, borrowed)});
  return static_cast<int>(rows.size()) - 1;
}

}  // namespace outrider
