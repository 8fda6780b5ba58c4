#include "engine/scheduling/mask_allowance.h"

#include <algorithm>

#include "grammar/cursor.h"

namespace outrider {

// Those that sit out are paid one after another, so that many slow grammars take no more time than one.
MaskAllowance::MaskAllowance(const RequestGroups::List& active, double earned, double seconds_per_grammar)
    : earned_(earned), seconds_per_grammar_(seconds_per_grammar) {
  RequestGroup* first_debtor = nullptr;
  std::int64_t last_turn = 0;
  for (const auto& [key, group] : active) {
    if (group->debt_turn > 0 && (first_debtor == nullptr || group->debt_turn < first_debtor->debt_turn))
      first_debtor = group;
    last_turn = std::max(last_turn, group->debt_turn);
  }
  for (const auto& [key, group] : active) {
    if (group->debt_turn == 0 || group == first_debtor) group->mask_debt = std::max(0.0, group->mask_debt - earned);
    if (group->mask_debt == 0) {
      group->debt_turn = 0;
      solvent_.push_back(group);
    } else if (group->debt_turn == 0) {
      group->debt_turn = ++last_turn;
    }
  }
  for (const auto& [key, group] : active) {
    if (delays_others(*group)) continue;
    group->mask_debt = 0;
    group->debt_turn = 0;
  }
}

bool MaskAllowance::prepare(RequestGroup& group, const Sequence& sequence) {
  grammar::Cursor* cursor = sequence.sampler.grammar();
  if (cursor == nullptr) return true;
  double& spent = spent_[{sequence.request->rules.grammar.get(), group.priority}];
  if (spent >= seconds_per_grammar_ || is_spent(group)) return false;
  cursor->allowed({});
  const double seconds = cursor->take_seconds();  // What its last token and draft took stands in for the next ones.
  spent += seconds;
  group.mask_debt += seconds;
  return true;
}

bool MaskAllowance::is_spent(const RequestGroup& group) const {
  return (group.debt_turn > 0 || group.mask_debt > earned_) && delays_others(group);
}

bool MaskAllowance::delays_others(const RequestGroup& group) const {
  const auto other = std::ranges::find_if(solvent_, [&](const RequestGroup* solvent) { return solvent != &group; });
  return other != solvent_.end() && (*other)->priority <= group.priority;
}

}  // namespace outrider
