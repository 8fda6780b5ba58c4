#pragma once

#include <span>
#include <string>
#include <string_view>

namespace outrider {

// A reply's text on its way to the client: cut at the first stop string, and held back while it may begin one.
class StopStrings {
 public:
  // The stops must outlive this.
  StopStrings(std::span<const std::string> stops, bool include_match) : stops_(stops), include_match_(include_match) {}

  // If `may_stop`, returns the first stop of the list that ends within `text`, or else null.
  const std::string* append(std::string_view text, bool may_stop);
  // The text that has become safe to send. At the end of the reply, all of it is.
  std::string take(bool at_end);

 private:
  std::span<const std::string> stops_;
  bool include_match_;
  std::string ready_;
  std::string held_;  // The longest ending of the text that begins a stop.
};

}  // namespace outrider
