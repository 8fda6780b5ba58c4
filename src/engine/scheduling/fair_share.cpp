#include "engine/scheduling/fair_share.h"

#include <algorithm>
#include <ranges>
#include <vector>

namespace outrider {
namespace {

// Of each line, so that a light group's first step is short too.
constexpr int kGroupsAhead = 8;

}  // namespace

Heaviness::Heaviness(const RequestGroups& groups) : groups_(groups) {
  std::vector<RequestGroup*> present = members_of(groups.active());
  for (const RequestGroups::List* line : {&groups.short_line(), &groups.long_line()}) {
    for (const auto& [key, group] : *line | std::views::take(kGroupsAhead)) {
      if (group->is_ready()) present.push_back(group);
    }
  }
  for (const RequestGroup* group : present) most_urgent_ = std::min(most_urgent_, group->priority);
  for (const RequestGroup* group : present) has_short_ |= group->priority == most_urgent_ && !groups.is_long(*group);
  for (const RequestGroup* group : present) {
    if (group->priority == most_urgent_ && !is_long(*group))
      fewest_sequences_ = std::min<std::int64_t>(fewest_sequences_, group->sequences);
  }
  for (const RequestGroup* group : present) {
    if (is_heavy(*group)) heavy_priority_ = std::min(heavy_priority_, group->priority);
  }
}

// What is less urgent than a heavy group must not get ahead of it by being light.
bool Heaviness::is_long(const RequestGroup& group) const {
  if (group.priority > heavy_priority_) return true;
  return has_short_ && groups_.is_long(group) && (!group.waiting.empty() || group.pending_prompt_rows() > 0);
}

bool Heaviness::yields(const RequestGroup& group, const Sequence& sequence) const {
  if (&sequence != group.running.begin()->get()) return is_heavy(group);
  return !sequence.is_decoding() && is_long(group);
}

int eighths_held(const RequestGroup& group, const Room& room, bool and_next) {
  std::int64_t sequences = 0;
  std::int64_t tokens = 0;
  const Sequence* previous = nullptr;
  const auto count = [&](const Sequence& sequence) {
    if (previous != nullptr) {
      ++sequences;
      // Samples share the blocks of their prompt.
      tokens += sequence.size() - (sequence.request == previous->request ? sequence.request->prompt_size : 0);
    }
    previous = &sequence;
  };
  for (const auto& sequence : group.running) count(*sequence);
  if (and_next) count(group.next());
  return static_cast<int>(std::max(8 * sequences / room.sequences, 8 * tokens / room.tokens));
}

}  // namespace outrider
