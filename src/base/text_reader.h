#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "base/descriptor.h"

namespace outrider {

// Turns what a user saved into UTF-8, piece by piece. A byte-order mark names the encoding, and is dropped. UTF-8
// passes unchecked, so that a reader of lines can refuse one and keep the rest.
class TextDecoder {
 public:
  explicit TextDecoder(std::string name);
  ~TextDecoder();

  // May hold some bytes back until it has more. Throws Error if they are not in the encoding that the mark names.
  std::string decode(std::string_view bytes, bool are_last = false);
  bool found_mark() const { return found_mark_; }

 private:
  class Converter;

  std::string name_;
  std::string start_;
  bool has_started_ = false;
  bool found_mark_ = false;
  std::unique_ptr<Converter> converter_;  // Null for UTF-8.
};

// A file or a pipe, through a TextDecoder. Every failure is an Error that names it.
class TextReader {
 public:
  explicit TextReader(const std::filesystem::path& path);
  // The descriptor stays the caller's.
  TextReader(int descriptor, std::string name);

  // Waits only until some text has come. Empty at the end.
  std::string read_piece();
  std::string read_rest();
  bool found_mark() const { return decoder_.found_mark(); }

 private:
  std::string name_;
  TextDecoder decoder_;
  Descriptor descriptor_;
  bool has_ended_ = false;
};

// Throws Error, which begins with `what`, unless the bytes are UTF-8 and have no NUL.
void check_text(std::string_view bytes, std::string_view what);

// Puts LF in place of CRLF and of a lone CR, in a text that may come in pieces.
class LineEnds {
 public:
  std::string as_line_feeds(std::string_view piece);

 private:
  bool after_return_ = false;
};

}  // namespace outrider
