#include "prompts/text_window.h"

#include <algorithm>

namespace outrider::prompts {

void TextWindow::fill(std::size_t bytes) {
  constexpr std::size_t kKeptBehind = 4096;
  if (ahead().size() >= bytes || reaches_end()) return;
  const std::size_t dropped = position_ - std::min(position_, kKeptBehind);
  text_.erase(0, dropped);
  position_ -= dropped;
  while (ahead().size() < bytes && !reaches_end()) read_chunk();
}

void TextWindow::advance(std::size_t bytes) {
  const std::string_view passed = ahead().substr(0, bytes);
  line_ += std::ranges::count(passed, '\n');
  position_ += passed.size();
}

void TextWindow::read_chunk() {
  const std::string piece = reader_.read_piece();
  reaches_end_ = piece.empty();
  text_ += line_ends_.as_line_feeds(piece);
}

}  // namespace outrider::prompts
