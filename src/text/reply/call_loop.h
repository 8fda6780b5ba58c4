#pragma once

#include <cstdint>

#include "text/reply/call_parser.h"

namespace outrider::reply {

// The base of the formats that go round content, a call, and what closes it. Whatever proves to be no call is content.
class CallLoop : public CallParser {
 public:
  using CallParser::CallParser;

 protected:
  // Writes content up to a call, and gets ready to read that. Returns false if it needs more text.
  virtual bool find_call() = 0;
  virtual Outcome read_call() = 0;
  // kYes if it is ready to read another call, and kNo if content may follow.
  virtual Outcome read_after_call() { return Outcome::kNo; }

  // Writes content up to the next mark, and takes that. Returns false if there is none so far.
  bool take_content_and(const Marks& marks) { return !in_.take(content_until(marks).size()).empty(); }
  // Drops any number of the marks, with the space before them. Returns kNo once something else follows.
  Outcome drop_all_of(const Marks& marks);

 private:
  enum class State : std::uint8_t { kContent, kCall, kAfterCall };

  bool step() final;

  State state_ = State::kContent;
};

}  // namespace outrider::reply
