#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "device/link.h"
#include "parallel/layout.h"
#include "runner/step_plan.h"

namespace outrider {

// What passes from stage to stage, and from the last back to the first.
struct Handover {
  struct SlotChanges {
    std::vector<StateCopy> copies;
    SlotUpdates updates;
  };
  // The drafts of an earlier pass that the first stage has accepted.
  struct Accepted {
    std::uint64_t serial = 0;
    std::vector<SamplingPlan::Path> paths;
    std::vector<RecurrentCache::Verified> drafted;
    std::vector<float> futures;  // As their bits.
  };
  struct RemovedAdapter {
    AdapterId id = 0;
  };
  using Change = std::variant<SlotChanges, Accepted, RemovedAdapter>;

  std::vector<Change> changes;  // What the first stage has done since its last handover, and every other does first.
  std::optional<ForwardPass> forward;
  std::vector<std::vector<float>> activations;
  double seconds = 0;  // That the stages have spent on the pass.
  std::string error;
  bool stops = false;
};

// A rank's place in a ring with the same rank of each other stage. The first stage begins a pass and ends it, so the
// embedding, the head and the drafts are all with the scheduler, and every stage works in the order of launching.
// All of these throw DeviceLost if a stage has gone.
class Pipeline {
 public:
  Pipeline(Link& ranks, const parallel::Layout& layout) : link_(ranks), layout_(layout) {}

  int stage() const { return link_.rank() / layout_.tensor; }

  // These are for the first stage. A change travels with the next handover.
  void defer(Handover::Change change) { changes_.push_back(std::move(change)); }
  void send(Handover handover);
  // Waits for that pass, and drops any before it.
  Handover receive(std::uint64_t serial);
  // Waits until all stages have done all that was sent or deferred.
  void flush();
  // Of failed launches, whose serials another core will use again.
  void forget_returned() { returned_.clear(); }
  void stop();

  // For any other: calls `work` with each handover, and passes it on, until the first stage stops.
  void relay(const std::function<void(Handover&)>& work);

 private:
  void pass_on(const Handover& handover);
  Handover take();
  void await_oldest();

  Link& link_;
  parallel::Layout layout_;
  std::vector<Handover::Change> changes_;
  int away_ = 0;  // The handovers that are with other stages.
  std::deque<Handover> returned_;
};

}  // namespace outrider
