#include "cli/talk/reply_printer.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "base/host.h"
#include "base/progress_bar.h"
#include "cli/terminal.h"

namespace outrider::cli {
namespace {

bool is_file(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
}

void write_out(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot write the reply");
}

}  // namespace

// A pipe may well end at a terminal, so only a file gets control characters.
ReplyPrinter::ReplyPrinter()
    : verbatim_(is_file(STDOUT_FILENO)), dims_(is_capable_terminal(STDERR_FILENO) && !environment("NO_COLOR")) {}

void ReplyPrinter::reason(std::string_view text) {
  if (text.empty()) return;
  if (!std::exchange(reasoning_, true)) show_aside(text.starts_with('\n') ? "<think>" : "<think>\n");
  show_aside(text);
  reasoning_ends_line_ = text.ends_with('\n');
}

void ReplyPrinter::answer(std::string_view text) {
  if (text.empty()) return;
  end_reasoning();
  verbatim_ ? write_out(text) : write_out(printable(text));
  answered_ = true;
}

void ReplyPrinter::end(bool whole) {
  end_reasoning();
  if (whole || answered_) write_out("\n");
}

void ReplyPrinter::end_reasoning() {
  if (std::exchange(reasoning_, false)) show_aside(reasoning_ends_line_ ? "</think>\n" : "\n</think>\n");
}

void ReplyPrinter::show_aside(std::string_view text) const {
  std::fprintf(stderr, dims_ ? "\x1b[2m%s\x1b[0m" : "%s", printable(text).c_str());
}

}  // namespace outrider::cli
