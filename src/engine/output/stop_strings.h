#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "outrider/request.h"

namespace outrider {

namespace reply {
class ReasoningParser;
}

// A reply's text on its way to the client: cut at the first stop string outside its reasoning, and held back while it
// may begin one.
class StopStrings {
 public:
  // The parameters must outlive this.
  explicit StopStrings(const SamplingParams& params);
  ~StopStrings();

  // Takes the text of one token. If `may_stop`, returns the first stop of the list that ends within it, or else null.
  // Nothing may follow a stop, or the text that `is_last`.
  const std::string* append(std::string_view text, bool may_stop, bool is_last);
  // The text that has become safe to send. At the end of the reply, all of it is.
  std::string take(bool at_end);

 private:
  const std::string* append_answer(std::string_view text, bool may_stop);

  std::span<const std::string> stops_;
  bool include_match_;
  std::unique_ptr<reply::ReasoningParser> reasoning_;  // Null unless there are both stops and reasoning.
  std::string ready_;
  std::string held_;  // The longest ending of the text that begins a stop.
};

}  // namespace outrider
