#include "prompts/text_window.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace outrider::prompts {

TextWindow::TextWindow(std::filesystem::path path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "rbe"), std::fclose) {
  if (!file_) fail("cannot read {}: {}", path_.string(), std::strerror(errno));
  read_chunk();
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text_.starts_with(kByteOrderMark)) text_.erase(0, kByteOrderMark.size());
}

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
  std::array<char, 65536> chunk;
  const std::size_t size = std::fread(chunk.data(), 1, chunk.size(), file_.get());
  if (std::ferror(file_.get()) != 0) fail("cannot read {}: {}", path_.string(), std::strerror(errno));
  for (const char byte : std::string_view(chunk.data(), size)) {
    if (byte != '\n' || !after_return_) text_ += byte == '\r' ? '\n' : byte;
    after_return_ = byte == '\r';
  }
}

}  // namespace outrider::prompts
