#include "device/forward_batch.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace outrider {

bool ForwardBatch::outputs_every_row() const {
  return output_rows.size() == rows.size() &&
         std::ranges::all_of(output_rows, [](FutureInt row) { return row.value >= 0 && row.future == kNoFuture; });
}

void ForwardBatch::add_sequence(Sequence sequence) {
  sequence.first_row = size();
  sequences.push_back(sequence);
}

int ForwardBatch::add_chain(std::span<const TokenId> tokens, int position) {
  Sequence& sequence = sequences.back();
  assert(sequence.rows == sequence.chain_rows);
  for (const TokenId token : tokens) {
    rows.push_back({token, position++, sequence.rows == 0 ? kNoParent : size() - 1});
    sequence.chain_rows = ++sequence.rows;
  }
  return size() - 1;
}

int ForwardBatch::add_branch(TokenId token, int parent) {
  ++sequences.back().rows;
  rows.push_back({token, rows[parent].position + 1, parent});
  return size() - 1;
}

void ForwardBatch::add_save(StateSave save) {
  ++sequences.back().saves;
  saves.push_back(save);
}

void ForwardBatch::pad(int row_count, int output_count) {
  const bool every_row = outputs_every_row();
  is_padded = true;
  rows.resize(row_count);
  while (std::ssize(output_rows) < output_count)
    output_rows.push_back({every_row ? static_cast<int>(output_rows.size()) : -1});
}

PagedBatch::PagedBatch(ForwardBatch batch, std::vector<BlockTableView> tables, const int* futures)
    : batch_(std::move(batch)),
      tables_(std::move(tables)),
      futures_(futures),
      row_sequences_(size(), kPadding),
      tokens_(size(), {kNoToken}),
      positions_(size()) {
  for (int index = 0; const ForwardBatch::Sequence& sequence : batch_.sequences) {
    for (int row = sequence.first_row; row < sequence.first_row + sequence.rows; ++row) {
      row_sequences_[row] = index;
      tokens_[row] = future_token(batch_.rows[row].token);
      positions_[row] = {batch_.rows[row].position, sequence.shift};
    }
    ++index;
  }
}

FutureInt PagedBatch::cached_position(int row) const {
  const ForwardBatch::Sequence& sequence = batch_.sequences[row_sequences_[row]];
  return {batch_.rows[sequence.first_row].position + row - sequence.first_row, sequence.shift};
}

}  // namespace outrider
