#pragma once

#include "device/scratch.h"
#include "speculation/proposer.h"

namespace outrider {

// For heads that start from the target's state that gave the latest token.
class LastStateTrack : public Proposer::Track {
 public:
  LastStateTrack(const Stream& followed, Device& device) : Track(followed), device_(device), memory_(device) {}

  bool can_guess() const override { return state_.count > 0; }

  void advance(const Progress& progress) override {
    state_ = {};
    if (progress.rows.empty() || progress.computed + 1 != stream.committed()) return;
    keep(progress.states.slice(progress.rows.back(), 1));
  }

  Rows state() const { return state_; }
  void keep(Rows state) {
    state_ = memory_.rows(1, state.width);
    device_.copy_rows(state, state_);
  }

 private:
  Device& device_;
  Scratch memory_;
  Rows state_;
};

}  // namespace outrider
