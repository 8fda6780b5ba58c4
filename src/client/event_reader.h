#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/text_reader.h"

namespace outrider::client {

// Finds the server-sent events in a body that arrives in pieces.
class EventReader {
 public:
  // Calls `on_event`, if it is set, with the data of each event that `piece` completes.
  void read(std::string_view piece, const std::function<void(std::string_view)>& on_event);

 private:
  void end_line(const std::function<void(std::string_view)>& on_event);

  TextDecoder decoder_{"the server's reply"};
  LineEnds line_ends_;
  std::string line_;
  std::string data_;  // Each line with its ending.
};

}  // namespace outrider::client
