#include <algorithm>
#include <cmath>

#include "device/conformance/checks.h"

namespace outrider::conformance {
namespace {

struct Verification {
  std::vector<TokenId> picks;  // For each node.
  std::vector<TokenId> emitted;
  std::vector<int> path;
};

// The chain is 10, 11, 12. The branches are 20 beside 10, 21 beside 11, a failed guess, and 30 after 20.
void acceptance(Trial& trial) {
  constexpr int kDepth = 3;
  const std::vector<DraftNode> nodes{{99}, {5}, {10, 0}, {11, 1}, {12, 2}, {20, 0}, {21, 1}, {kNoToken, 2}, {30, 4}};
  const Verification cases[] = {{{1, 2, 3, 4, 5, 6, 7, 8}, {1}, {0}},
                                {{10, 11, 12, 13, 5, 6, 7, 8}, {10, 11, 12, 13}, {0, 1, 2, 3}},
                                {{10, 21, 12, 13, 5, 12, 7, 8}, {10, 21, 12}, {0, 1, 5}},
                                {{20, 11, 12, 13, 30, 6, 7, 8}, {20, 30, 8}, {0, 4, 7}},
                                {{10, 11, kNoToken, 13, 5, 6, 7, 8}, {10, 11, kNoToken}, {0, 1, 2}}};
  std::vector<DraftTree> trees(1);  // Padding.
  std::vector<int> values;
  for (const Verification& verification : cases) {
    const auto picks = static_cast<int>(values.size());
    trees.push_back({.first_node = 1, .nodes = 8, .depth = kDepth, .picks = picks, .results = picks + 8});
    values.insert(values.end(), verification.picks.begin(), verification.picks.end());
    values.resize(values.size() + DraftTree::futures_for(kDepth));
  }
  std::vector<int> expected = values;
  for (auto tree = trees.begin() + 1; const auto& [picks, emitted, path] : cases) {
    expected[tree->accepted()] = static_cast<int>(emitted.size()) - 1;
    expected[tree->last_token()] = emitted.back();
    for (int step = 0; step <= kDepth; ++step) {
      expected[tree->token(step)] = step < std::ssize(emitted) ? emitted[step] : kNoToken;
      expected[tree->node(step)] = step < std::ssize(path) ? path[step] : path.back();
    }
    ++tree;
  }
  const IntBuffer futures = upload_ints(trial.device(), values);
  trial.device().run(AcceptOp{trees, nodes, futures.get()});
  trial.expect(trial.read(futures, static_cast<int>(values.size())) == expected, "other drafts are accepted");
}

void check_top(Trial& trial, int groups, int each, int count) {
  trial.about(fmt::format("the best {} of {} runs of {}", count, groups, each));
  Matrix scores = trial.random(3, groups);
  for (float& score : scores.values) score = std::round(4 * score);  // Many are equal.
  const Matrix logits = each == 1 ? scores : trial.random(scores.count, groups * each);
  Matrix expected = logits;
  for (int row = 0; row < scores.count; ++row) {
    std::vector<int> order = counting(0, groups);
    std::ranges::stable_sort(order, std::greater(), [&](int group) { return scores.at(row, group); });
    for (int rank = count; rank < groups; ++rank)
      std::fill_n(&expected.at(row, order[rank] * each), each, KeepTopOp::kDropped);
  }
  const Placed placed = trial.place(logits, Layout::kSkewed);
  const Placed ranked = each == 1 ? placed : trial.place(scores);
  trial.device().run(KeepTopOp{ranked.rows, count, placed.rows});
  trial.expect_same("the logits", trial.read(placed), expected);
}

void candidates(Trial& trial) {
  check_top(trial, 24, 5, 3);
  check_top(trial, 3000, 1, 16);
  check_top(trial, 600, 2, 1);
  check_top(trial, 7, 1, 9);
}

}  // namespace

std::vector<Check> draft_checks() {
  return {{"drafts/acceptance", acceptance, true}, {"drafts/candidates", candidates}};
}

}  // namespace outrider::conformance
