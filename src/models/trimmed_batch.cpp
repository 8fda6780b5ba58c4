#include "models/trimmed_batch.h"

#include <algorithm>
#include <utility>

namespace outrider {

TrimmedBatch trim_to_outputs(const PagedBatch& whole) {
  const ForwardBatch& layout = whole.layout();
  ForwardBatch trimmed;
  std::vector<BlockTableView> tables;
  std::vector<FutureInt> kept;
  for (auto output = layout.output_rows.begin(); output != layout.output_rows.end();) {
    const int index = whole.sequence_of(output->value);
    ForwardBatch::Sequence sequence = layout.sequences[index];
    const int end = sequence.first_row + sequence.rows;
    const int first = std::min(output->value, sequence.first_row + sequence.chain_rows - 1);
    const int dropped = first - trimmed.size();
    sequence.chain_rows -= first - sequence.first_row;
    sequence.rows = end - first;
    trimmed.add_sequence(sequence);
    tables.push_back(whole.table(index));
    for (int row = first; row < end; ++row) {
      ForwardBatch::Row& moved = trimmed.rows.emplace_back(layout.rows[row]);
      moved.parent = moved.parent < first ? ForwardBatch::kNoParent : moved.parent - dropped;
      kept.push_back({row});
    }
    for (; output != layout.output_rows.end() && output->value < end; ++output)
      trimmed.output_rows.push_back({output->value - dropped, output->future});
  }
  return {{std::move(trimmed), std::move(tables), whole.futures()}, std::move(kept)};
}

}  // namespace outrider
