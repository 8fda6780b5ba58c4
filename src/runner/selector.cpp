#include "runner/selector.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace outrider {
namespace {

std::vector<AdaptedRows> slice_of(std::span<const AdaptedRows> runs, int first, int count) {
  std::vector<AdaptedRows> within;
  for (const AdaptedRows& run : runs) {
    const int begin = std::max(run.first - first, 0);
    const int end = std::min(run.first + run.count - first, count);
    if (begin < end) within.push_back({begin, end - begin, run.adaptation});
  }
  return within;
}

// One of every `period` rows.
Rows every(Rows rows, int period, int offset) {
  return {rows.at(offset), rows.count / period, rows.width, rows.stride * period, rows.type};
}

}  // namespace

std::vector<Selector::Purpose> Selector::select(const Call& call, int* futures) {
  const NeuralProposer::Output& output = call.output;
  const int each = output.rows_each;
  const int streams = output.states.count / each;
  std::vector<Purpose> purposes;
  for (int first = 0; first < streams; first += kMostLogitRows / each) {
    const int count = std::min(kMostLogitRows / each, streams - first) * each;
    Rows logits{.count = count, .width = call.columns};
    output.head->rank().attempt([&] { logits = logits_.rows(count, call.columns); });
    output.head->apply({.input = output.states.slice(first * each, count),
                        .norm = output.norm,
                        .output = logits,
                        .adapted = slice_of(call.adapted, first * each, count)});
    for (int depth = 0; rank_.index() == 0 && depth < each - output.first_guess; ++depth)
      select_depth(call, first, depth, every(logits, each, output.first_guess + depth), futures, purposes);
  }
  return purposes;
}

void Selector::select_depth(const Call& call, int first_stream, int depth, Rows logits, int* futures,
                            std::vector<Purpose>& purposes) {
  const NeuralProposer::Output& output = call.output;
  const int each = output.rows_each;
  std::vector<RowSampling> rows(logits.count, {.columns = 0});
  std::vector<int> samplings(logits.count, -1);
  std::vector<FutureInt> previous(logits.count, {kNoToken});
  for (int i = 0; i < logits.count; ++i) {
    const int index = (first_stream + i) * (each - output.first_guess) + depth;
    if (index >= std::ssize(call.samplings)) break;
    samplings[i] = index;
    rows[i] = std::move(call.samplings[index].row);
    if (rows[i].penalties) rows[i].penalties->history = histories_[call.samplings[index].slot];
    if (output.processor == nullptr) continue;
    previous[i] = depth > 0 ? FutureInt{0, call.samplings[index - 1].row.future}
                            : call.tokens.values[static_cast<std::size_t>(first_stream + i) * each];
  }
  Rows odds;
  if (output.processor != nullptr) {
    const Rows states =
        every(output.states.slice(first_stream * each, logits.count * each), each, output.first_guess + depth);
    odds = output.processor->process(states, {previous, futures}, depth, logits);
  }
  rank_.run(SelectOp{logits, rows, futures, call.reduced});
  for (const int sampling : samplings) purposes.push_back({sampling});
  if (odds.is_empty()) return;
  for (int i = 0; i < odds.count; ++i) {
    rows[i] = {.columns = samplings[i] < 0 ? 0 : odds.width, .given = 0, .report = ScoreReport{}};
    purposes.push_back({samplings[i], true});
  }
  rank_.run(SelectOp{odds, rows, futures});
}

// A confidence head knows how far its logits can be trusted, and a token's share of them what the draw has made of
// that.
std::vector<Selection> Selector::in_order(std::vector<Selection> selections, std::span<const Purpose> purposes) {
  std::vector<Selection> ordered;
  for (std::size_t i = 0; i < std::min(selections.size(), purposes.size()); ++i) {
    const auto [sampling, is_confidence] = purposes[i];
    if (sampling < 0) continue;
    if (sampling >= std::ssize(ordered)) ordered.resize(sampling + 1);
    if (!is_confidence) {
      ordered[sampling] = std::move(selections[i]);
    } else if (selections[i].failure == Selection::Failure::kNone) {
      ordered[sampling].confidence = (ordered[sampling].confidence + std::exp(selections[i].scores.chosen.logprob)) / 2;
    }
  }
  return ordered;
}

}  // namespace outrider
