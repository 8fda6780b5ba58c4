#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "base/text_reader.h"

namespace outrider::prompts {

// The part of a file or pipe that is being read, with Unix line ends. Throws Error if it cannot be read.
class TextWindow {
 public:
  explicit TextWindow(const std::filesystem::path& path) : reader_(path) {}

  // Has at least `bytes` lie ahead, unless the file ends first. Earlier views may then be invalid.
  void fill(std::size_t bytes);
  void advance(std::size_t bytes);

  // It begins a little before the position, so that the line's indentation can be seen.
  std::string_view text() const { return text_; }
  std::size_t position() const { return position_; }
  std::string_view ahead() const { return text().substr(position_); }
  bool reaches_end() const { return reaches_end_; }
  std::int64_t line() const { return line_; }

 private:
  void read_chunk();

  TextReader reader_;
  LineEnds line_ends_;
  std::string text_;
  std::size_t position_ = 0;
  std::int64_t line_ = 1;
  bool reaches_end_ = false;
};

}  // namespace outrider::prompts
