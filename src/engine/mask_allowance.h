#pragma once

#include <cstdint>
#include <map>
#include <utility>

#include "engine/sequence.h"
#include "grammar/cursor.h"

namespace outrider {

// The time that one step gives to each grammar's masks, at each priority. Every request waits for them, so only the
// earliest samples of a slow grammar go on. That also bounds their memory, as the others stop growing.
class MaskAllowance {
 public:
  explicit MaskAllowance(double seconds) : seconds_(seconds) {}

  // Makes the mask for the sequence's next token, unless its grammar's time is spent. Returns whether it is ready.
  bool prepare(const Sequence& sequence) {
    grammar::Cursor* cursor = sequence.sampler.grammar();
    if (cursor == nullptr) return true;
    double& spent = spent_[{sequence.request->rules.grammar.get(), sequence.request->priority}];
    if (spent >= seconds_) return false;
    cursor->allowed({});
    spent += cursor->take_seconds();  // What its last token and draft took stands in for the next ones.
    return true;
  }

 private:
  double seconds_;
  std::map<std::pair<const grammar::Compiled*, std::int64_t>, double> spent_;
};

}  // namespace outrider
