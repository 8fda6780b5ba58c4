#include "speculation/proposers/guess_picker.h"

#include <algorithm>
#include <utility>

#include "models/layers/adaptation.h"

namespace outrider {
namespace {

bool allows(const RowSampling& row, TokenId token) {
  const auto passes = [&](std::span<const std::uint32_t> mask) { return mask.empty() || has_token(mask, token); };
  return token < row.vocab_size && passes(row.grammatical) && passes(row.allowed);
}

}  // namespace

std::vector<AdaptedRows> adapted_rows(std::span<Proposer::Track* const> tracks) {
  std::vector<AdaptedRows> runs;
  for (int i = 0; i < std::ssize(tracks); ++i) add_adapted_rows(runs, i, 1, tracks[i]->stream.adaptation);
  return runs;
}

std::vector<AdaptedRows> adapted_rows(std::span<Proposer::Track* const> tracks, const StepPlan& plan) {
  std::vector<AdaptedRows> runs;
  for (std::size_t i = 0; i < tracks.size(); ++i) {
    add_adapted_rows(runs, plan.sequences[i].first_row, plan.sequences[i].rows, tracks[i]->stream.adaptation);
  }
  return runs;
}

GuessPicker::GuessPicker(Device& device, std::vector<TokenId> column_tokens)
    : device_(&device), column_tokens_(std::move(column_tokens)), logits_(device) {
  if (column_tokens_.empty()) return;
  token_columns_.resize(std::ranges::max(column_tokens_) + 1, -1);
  for (int column = 0; column < std::ssize(column_tokens_); ++column) token_columns_[column_tokens_[column]] = column;
}

RowSampling GuessPicker::describe(const Stream& stream, std::vector<std::uint32_t>& mask) const {
  RowSampling row = stream.sampler.describe(stream.chain);
  row.report.reset();
  row.rank_choices = true;
  if (column_tokens_.empty()) return row;
  const auto columns = static_cast<int>(column_tokens_.size());
  mask.assign((columns + 31) / 32, ~0U);
  for (int column = 0; column < columns; ++column) {
    if (!allows(row, column_tokens_[column])) mask[column / 32] &= ~(1U << column % 32);
  }
  row.column_tokens = column_tokens_;
  row.columns = row.vocab_size = columns;
  row.grammatical = {};
  row.allowed = mask;
  for (LogitEdit& edit : row.edits)
    edit.token = edit.token < std::ssize(token_columns_) ? token_columns_[edit.token] : -1;
  std::erase_if(row.edits, [](const LogitEdit& edit) { return edit.token < 0; });
  return row;
}

void GuessPicker::pick(const Linear& head, Rows states, const Norm* norm, std::span<Proposer::Track* const> tracks,
                       std::span<Guess> guesses) {
  for (int first = 0; first < states.count; first += kMostLogitRows) {
    const Rows logits = logits_.rows(std::min(kMostLogitRows, states.count - first), head.outputs());
    head.apply({.input = states.slice(first, logits.count),
                .norm = norm,
                .output = logits,
                .adapted = adapted_rows(tracks.subspan(first, logits.count))});
    std::vector<RowSampling> rows;
    std::vector<std::vector<std::uint32_t>> masks(logits.count);
    for (int i = 0; i < logits.count; ++i) rows.push_back(describe(tracks[first + i]->stream, masks[i]));
    std::vector<Selection> selections(logits.count);
    device_->select_tokens(logits, rows, selections);
    std::ranges::transform(selections, guesses.begin() + first, [](const Selection& selection) {
      return Guess{selection.token, selection.confidence, selection.runner_up, selection.runner_up_confidence};
    });
  }
}

}  // namespace outrider
