#include "cli/talk/piped_input.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/text_reader.h"
#include "cli/terminal.h"

namespace outrider::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kPatience(3);
constexpr std::size_t kMostPipedBytes = std::size_t{64} << 20;

bool is_input_redirected() {
  struct stat input{};
  return fstat(STDIN_FILENO, &input) == 0 &&
         (S_ISREG(input.st_mode) || S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode));
}

// Whether the pipe is some command's output, as after `|`, rather than one that a launcher made and holds open.
bool is_input_from_command() {
  std::error_code error;
  const fs::path pipe = fs::read_symlink("/proc/self/fd/0", error);
  if (error || !pipe.string().starts_with("pipe:")) return false;
  for (fs::directory_iterator process("/proc", error); !error && process != end(process); process.increment(error)) {
    if (std::error_code hidden; fs::read_symlink(process->path() / "fd/1", hidden) == pipe) return true;
  }
  return false;
}

}  // namespace

PipedInput::PipedInput()
    : is_redirected_(is_input_redirected()), deadline_(std::chrono::steady_clock::now() + kPatience) {}

bool PipedInput::has_begun() const {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - std::chrono::steady_clock::now());
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return poll(&input, 1, std::max(static_cast<int>(left.count()), 0)) != 0;
}

std::string PipedInput::read() const {
  if (!is_redirected_) return "";
  // The command may have written and ended while it was being looked for.
  if (!has_begun() && !is_input_from_command() && !has_begun()) {
    print_note(
        fmt::format("[Nothing came from standard input in {} s, so only -q is sent. `cat |` waits for it, and "
                    "`</dev/null` does not.]",
                    kPatience.count()));
    return "";
  }
  if (!has_begun()) print_note("[Waiting for the piped input.]");
  TextReader reader(STDIN_FILENO, "the piped input");
  std::string text;
  for (std::string piece; !(piece = reader.read_piece()).empty();) {
    text += piece;
    if (text.size() > kMostPipedBytes) fail("the piped input is longer than {} MiB", kMostPipedBytes >> 20);
  }
  check_text(text, "the piped input");
  return LineEnds().as_line_feeds(text);
}

}  // namespace outrider::cli
