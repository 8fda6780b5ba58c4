#include "grammar/automata/lengths.h"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "grammar/budget.h"

namespace outrider::grammar {
namespace {

using Arrivals = std::vector<std::vector<Lengths::Step>>;

std::vector<int> fewest_steps(const Arrivals& arrivals, int end) {
  std::vector<int> fewest(arrivals.size(), kUnbounded);
  fewest[end] = 0;
  for (std::deque<int> waiting{end}; !waiting.empty();) {
    const int state = waiting.front();
    waiting.pop_front();
    for (const auto& [from, to, counts] : arrivals[state]) {
      if (fewest[to] + counts >= fewest[from]) continue;
      fewest[from] = fewest[to] + counts;
      counts ? waiting.push_back(from) : waiting.push_front(from);
    }
  }
  return fewest;
}

// The states from which one counting step leads into `row`.
std::vector<bool> row_before(const std::vector<bool>& row, const std::vector<Lengths::Step>& steps,
                             const Arrivals& arrivals) {
  std::vector<bool> before(row.size());
  std::vector<int> waiting;
  for (const auto& [from, to, counts] : steps) {
    if (counts && row[to]) waiting.push_back(from);
  }
  while (!waiting.empty()) {
    const int state = waiting.back();
    waiting.pop_back();
    if (before[state]) continue;
    before[state] = true;
    for (const auto& [from, to, counts] : arrivals[state]) {
      if (!counts) waiting.push_back(from);
    }
  }
  return before;
}

}  // namespace

Lengths::Lengths(int states, const std::vector<Step>& steps, int end, int least, int most)
    : least_(least), most_(most) {
  Arrivals arrivals(states);
  for (const Step& step : steps) arrivals[step.to].push_back(step);
  shortest_ = fewest_steps(arrivals, end);
  for (const int distance : shortest_) farthest_ = std::max(farthest_, distance == kUnbounded ? 0 : distance);
  std::vector<bool> row(states);
  for (int state = 0; state < states; ++state) row[state] = can_end(state, least);
  std::unordered_map<std::vector<bool>, int> seen;
  while (std::ssize(rows_) <= least) {
    Budget::check();
    const auto [entry, is_new] = seen.try_emplace(row, rows_.size());
    cycle_start_ = entry->second;
    if (!is_new) break;
    rows_.push_back(row);
    row = row_before(row, steps, arrivals);
  }
}

bool Lengths::can_end(int state, int count) const {
  if (count >= least_) return shortest_[state] != kUnbounded && shortest_[state] <= most_ - count;
  const int row = least_ - count;
  const auto rows = static_cast<int>(rows_.size());
  return rows_[row < rows ? row : cycle_start_ + (row - cycle_start_) % (rows - cycle_start_)][state];
}

}  // namespace outrider::grammar
