#include "client/event_reader.h"

#include <utility>

namespace outrider::client {

void EventReader::read(std::string_view piece, const std::function<void(std::string_view)>& on_event) {
  constexpr std::string_view kField = "data:";
  for (std::size_t end = 0; (end = piece.find('\n')) != std::string_view::npos; piece.remove_prefix(end + 1)) {
    line_ += piece.substr(0, end);
    if (line_.ends_with('\r')) line_.pop_back();
    if (line_.starts_with(kField)) {
      if (!data_.empty()) data_ += '\n';
      data_.append(line_, kField.size() + (line_[kField.size()] == ' ' ? 1 : 0));
    } else if (line_.empty() && !data_.empty()) {
      const std::string data = std::exchange(data_, {});
      if (on_event) on_event(data);
    }
    line_.clear();
  }
  line_ += piece;
}

}  // namespace outrider::client
