#include "client/event_reader.h"

#include <utility>

namespace outrider::client {

void EventReader::read(std::string_view piece, const std::function<void(std::string_view)>& on_event) {
  for (const char byte : line_ends_.as_line_feeds(decoder_.decode(piece)))
    byte == '\n' ? end_line(on_event) : line_.push_back(byte);
}

void EventReader::end_line(const std::function<void(std::string_view)>& on_event) {
  constexpr std::string_view kField = "data:";
  if (line_.starts_with(kField)) {
    data_.append(line_, kField.size() + (line_[kField.size()] == ' ' ? 1 : 0)).push_back('\n');
  } else if (line_.empty() && !data_.empty()) {
    std::string data = std::exchange(data_, {});
    data.pop_back();
    if (on_event && !data.empty()) on_event(data);
  }
  line_.clear();
}

}  // namespace outrider::client
