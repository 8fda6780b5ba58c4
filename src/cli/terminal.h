#pragma once

#include <string>
#include <string_view>

namespace outrider::cli {

// Valid UTF-8 that cannot command a terminal: control characters, but for line feeds and tabs, are spelled as \x1b.
std::string printable(std::string_view text);

// Lines on standard error.
void print_note(std::string_view message);
void print_error(std::string_view message);

}  // namespace outrider::cli
