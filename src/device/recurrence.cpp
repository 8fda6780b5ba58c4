#include "device/recurrence.h"

#include <algorithm>
#include <ranges>

namespace outrider {

RecurrentBatch::RecurrentBatch(const PagedBatch& batch)
    : rows_(batch.size()), saves_(batch.layout().saves), futures_(batch.futures()) {
  const ForwardBatch& layout = batch.layout();
  int first_save = 0;
  for (const ForwardBatch::Sequence& sequence : layout.sequences) {
    Run run{.state = sequence.state,
            .position = {layout.rows[sequence.first_row].position, sequence.shift},
            .first_row = sequence.first_row,
            .kept_rows = sequence.rows - sequence.drafts,
            .chain_rows = sequence.chain_rows,
            .rows = sequence.rows,
            .first_record = records_,
            .first_visit = static_cast<int>(visits_.size()),
            .first_save = first_save,
            .saves = sequence.saves};
    first_save += sequence.saves;
    records_ += sequence.drafts;
    for (int row = run.first_row; row < run.first_row + run.rows; ++row) {
      rows_[row] = {static_cast<int>(runs_.size()), row == run.first_row ? row - 1 : layout.rows[row].parent};
      if (row < run.first_row + run.kept_rows)
        visits_.push_back({.row = row, .advances = true, .is_kept = true, .may_save = may_save(run, row)});
    }
    visit_drafts(run);
    run.visits = static_cast<int>(visits_.size()) - run.first_visit;
    runs_.push_back(run);
  }
}

bool RecurrentBatch::may_save(const Run& run, int row) const {
  return row < run.first_row + run.chain_rows &&
         std::ranges::any_of(
             saves().subspan(run.first_save, run.saves),
             [&](const StateSave& save) {
               return run.position.future != kNoFuture || save.position.future != kNoFuture ||
                      save.position.value == run.position.value + row - run.first_row;
             });
}

// A leaf only reads its parent's state, so a chain with second choices takes one visit for each row. Any other branch
// is walked again from the root.
void RecurrentBatch::visit_drafts(const Run& run) {
  const int root = run.first_row + run.kept_rows - 1;
  const int end = run.first_row + run.rows;
  const auto is_leaf = [&](int row) {
    return !may_save(run, row) && std::ranges::count(rows().subspan(row, end - row), row, &Row::parent) == 0;
  };
  const auto visit = [&](int row, bool restarts, bool advances) {
    visits_.push_back({row, run.first_record + row - root - 1, restarts, advances, false, may_save(run, row)});
  };
  int reached = root;
  for (int inner = root; inner < end; ++inner) {
    if (inner > root && is_leaf(inner)) continue;
    if (inner > root) {
      const bool restarts = rows_[inner].parent != reached;
      std::vector<int> path{inner};
      while (restarts && rows_[path.back()].parent != root) path.push_back(rows_[path.back()].parent);
      for (const int row : path | std::views::reverse) visit(row, restarts && row == path.back(), true);
      reached = inner;
    }
    for (int row = inner + 1; row < end; ++row) {
      if (rows_[row].parent == inner && is_leaf(row)) visit(row, false, false);
    }
  }
}

}  // namespace outrider
