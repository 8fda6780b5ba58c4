#pragma once

#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "engine/scheduling/request_groups.h"

namespace outrider {

// The time that one step gives to grammars' masks, which every request in the step waits for.
//
// A group is charged for its masks. While another that is as urgent owes nothing, it sits steps out until they have
// earned it that time. Apart from that, each grammar has a limit at each priority, so that only the earliest samples of
// a slow one go on. That also bounds their memory, as the others stop growing.
class MaskAllowance {
 public:
  // Credits the `active` groups with the seconds that the last step has `earned`.
  MaskAllowance(const RequestGroups::List& active, double earned, double seconds_per_grammar);

  // Makes the mask for the sequence's next token, if there is time for it. Returns whether it is ready.
  bool prepare(RequestGroup& group, const Sequence& sequence);
  // Whether the group must make no further mask in this step.
  bool is_spent(const RequestGroup& group) const;

 private:
  bool delays_others(const RequestGroup& group) const;

  double earned_;
  double seconds_per_grammar_;
  std::vector<const RequestGroup*> solvent_;  // The most urgent first.
  std::map<std::pair<const grammar::Compiled*, std::int64_t>, double> spent_;
};

}  // namespace outrider
