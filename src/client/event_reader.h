#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace outrider::client {

// Finds the server-sent events in a body that arrives in pieces.
class EventReader {
 public:
  // Calls `on_event`, if it is set, with the data of each event that `piece` completes.
  void read(std::string_view piece, const std::function<void(std::string_view)>& on_event);

 private:
  void end_line(const std::function<void(std::string_view)>& on_event);

  std::string line_;
  std::string data_;  // Each line with its ending.
  bool is_first_line_ = true;
  bool follows_return_ = false;
};

}  // namespace outrider::client
