#include "client/event_reader.h"

#include <utility>

namespace outrider::client {

// A line ends with CR, LF or both, which may come in different pieces.
void EventReader::read(std::string_view piece, const std::function<void(std::string_view)>& on_event) {
  for (const char byte : piece) {
    if (std::exchange(follows_return_, byte == '\r') && byte == '\n') continue;
    byte == '\r' || byte == '\n' ? end_line(on_event) : line_.push_back(byte);
  }
}

void EventReader::end_line(const std::function<void(std::string_view)>& on_event) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  constexpr std::string_view kField = "data:";
  if (std::exchange(is_first_line_, false) && line_.starts_with(kByteOrderMark)) line_.erase(0, kByteOrderMark.size());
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
