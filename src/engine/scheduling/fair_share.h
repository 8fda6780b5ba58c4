#pragma once

#include <cstdint>
#include <limits>

#include "engine/scheduling/request_groups.h"

namespace outrider {

// How much heavy requests may lengthen the steps of light ones: by this part with their rows, and again with their
// masks.
inline constexpr double kHeavyShare = 0.5;

// Tells, for one step, which groups are heavy. That is relative to the lightest of the most urgent groups, so a group
// that is alone, or among its like, never is.
class Heaviness {
 public:
  explicit Heaviness(const RequestGroups& groups);

  std::int64_t most_urgent() const { return most_urgent_; }
  bool has_heavy() const { return heavy_priority_ != kNone; }
  bool is_heavy(const RequestGroup& group) const { return is_long(group) || is_wide(group); }
  // Whether a running sequence gets only the time that the others leave. A heavy group's first does not, unless it is
  // in a long prompt.
  bool yields(const RequestGroup& group, const Sequence& sequence) const;

 private:
  static constexpr std::int64_t kNone = std::numeric_limits<std::int64_t>::max();

  bool is_long(const RequestGroup& group) const;
  bool is_wide(const RequestGroup& group) const { return group.sequences > 2 * fewest_sequences_; }

  const RequestGroups& groups_;
  std::int64_t most_urgent_ = kNone;
  bool has_short_ = false;
  std::int64_t fewest_sequences_ = std::numeric_limits<int>::max();
  std::int64_t heavy_priority_ = kNone;
};

// What there is to share among running sequences.
struct Room {
  int sequences;
  std::int64_t tokens;
};

// How much a group holds beyond its first sequence, in whole eighths of the sequences or of the cache, whichever is
// more. With `and_next`, its next waiting sequence counts too.
int eighths_held(const RequestGroup& group, const Room& room, bool and_next);

}  // namespace outrider
