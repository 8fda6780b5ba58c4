#pragma once

#include <map>

#include "engine/sequence.h"
#include "grammar/cursor.h"

namespace outrider {

// The time that one step gives to each grammar's masks. Every request waits for them, so the samples of a slow grammar
// take turns. That also bounds their memory, as only the first few go on growing.
class MaskAllowance {
 public:
  explicit MaskAllowance(double seconds) : seconds_(seconds) {}

  // Makes the mask for the sequence's next token, unless its grammar's time is spent. Returns whether it is ready.
  bool prepare(const Sequence& sequence) {
    grammar::Cursor* cursor = sequence.sampler.grammar();
    if (cursor == nullptr) return true;
    double& spent = spent_[sequence.request->rules.grammar.get()];
    if (spent >= seconds_) return false;
    cursor->allowed({});
    spent += cursor->take_seconds();  // What its last token and draft took stands in for the next ones.
    return true;
  }

 private:
  double seconds_;
  std::map<const grammar::Compiled*, double> spent_;
};

}  // namespace outrider
