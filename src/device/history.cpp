#include "device/history.h"

namespace outrider {

std::vector<RowPath> row_paths(const PagedBatch& batch) {
  std::vector<RowPath> paths(batch.size());
  for (int index = 0; const ForwardBatch::Sequence& sequence : batch.layout().sequences) {
    for (int row = sequence.first_row; row < sequence.first_row + sequence.rows; ++row) {
      RowPath& path = paths[row];
      path = {batch.table(index), batch.positions().values[row], sequence.first_position};
      if (row < sequence.first_row + sequence.chain_rows) continue;
      path.parent = batch.layout().rows[row].parent;
      path.branches = paths[path.parent].branches + 1;
      path.displacement = batch.cached_position(row).value - path.position.value;
    }
    ++index;
  }
  return paths;
}

}  // namespace outrider
