#include "speculation/neural_proposer.h"

#include <algorithm>

#include "models/weights/tensor_views.h"

namespace outrider {

// The rows of the step in flight are added whether or not it will accept them. Those that it does not are never
// attended to, and a later row takes their place.
void DraftPass::add_rows(const Stream& stream, int first, int count, int first_position) {
  std::vector<TokenId> tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = stream.at(first + i);
  if (first >= stream.chain_begin()) return add_shifted_rows(stream, tokens, first, first_position);
  batch.add_sequence({stream.slot, first_position});
  batch.add_chain(tokens, first);
  adapters.push_back(stream.adapter);
}

void DraftPass::add_shifted_rows(const Stream& stream, std::span<const TokenId> tokens, int first, int first_position) {
  batch.add_sequence({stream.slot, first_position, stream.shift(), stream.uncertain()});
  batch.add_chain(tokens, first - stream.uncertain());
  adapters.push_back(stream.adapter);
}

void DraftPass::add_outputs(int count) {
  for (int row = batch.size() - count; row < batch.size(); ++row) batch.output_rows.push_back({row});
}

void DraftPass::add_output(const Stream& stream) {
  const int last = batch.size() - 1;
  batch.output_rows.push_back(stream.chain.empty() ? FutureInt{last - stream.uncertain(), stream.shift()}
                                                   : FutureInt{last});
}

NeuralProposer::NeuralProposer(Rank& rank, std::span<const TokenId> column_tokens) : rank_(rank), store_(rank) {
  if (column_tokens.empty()) return;
  std::vector<int> columns(std::ranges::max(column_tokens) + 1, -1);
  for (int column = 0; column < std::ssize(column_tokens); ++column) columns[column_tokens[column]] = column;
  column_tokens_ = upload_ints(rank.device(), column_tokens);
  token_columns_ = upload_ints(rank.device(), columns);
  vocabulary_ = {column_tokens_.get(), token_columns_.get(), std::ssize(columns)};
}

void NeuralProposer::prune(WeightLoader& loader) {
  constexpr int kFewestTokens = 16384;
  const Linear* head = whole_head();
  if (head == nullptr || head->outputs() < 2 * kFewestTokens || head->stored().parts.size() > 1) return;
  const int tokens = std::max(kFewestTokens, head->outputs() / 4);
  pruned_head_ = loader
                     .linear(WeightSpec{.parts = {select_outputs(head->stored().parts.front(), consecutive(0, tokens))},
                                        .split = {Split::Kind::kVocabulary}})
                     .with_cap(head->cap());
}

}  // namespace outrider
