#include "cli/terminal.h"

#include <fmt/core.h>

#include <cstdio>

#include "text/tokenizer/unicode.h"

namespace outrider::cli {

std::string printable(std::string_view text) {
  std::string shown;
  unsigned char previous = 0;
  for (const unsigned char byte : tokenization::repair_utf8(text)) {
    // U+0080 to U+009F are controls too.
    const bool is_high_control = previous == 0xc2 && byte < 0xa0;
    if (is_high_control) shown.pop_back();
    if (is_high_control || byte == 0x7f || (byte < 0x20 && byte != '\n' && byte != '\t')) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += static_cast<char>(byte);
    }
    previous = byte;
  }
  return shown;
}

void print_note(std::string_view message) { std::fprintf(stderr, "%s\n", printable(message).c_str()); }

void print_error(std::string_view message) { print_note(fmt::format("outrider: error: {}", message)); }

}  // namespace outrider::cli
