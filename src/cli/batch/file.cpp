#include "cli/batch/file.h"

#include <fcntl.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace outrider::cli::batch {
namespace {

constexpr std::size_t kPieceBytes = 1 << 16;

void deliver(Line line, const std::function<void(const Line&)>& receive) {
  line.text = line.text.substr(0, line.text.find_last_not_of(" \t\r") + 1);
  line.extent.size = line.text.size();
  if (!line.text.empty()) receive(line);
}

}  // namespace

File::File(const std::filesystem::path& path, int flags, mode_t mode)
    : descriptor_(open(path.c_str(), flags | O_CLOEXEC, mode)), name_(path.string()) {
  if (!descriptor_.is_open()) fail_to((flags & O_ACCMODE) == O_RDONLY ? "read" : "write");
}

File File::temporary() {
  const std::filesystem::path folder = std::filesystem::temp_directory_path();
  std::string path = folder / "outrider-XXXXXX";
  std::string name = "a temporary file in " + folder.string();
  File file(mkostemp(path.data(), O_CLOEXEC), std::move(name));
  if (!file.descriptor_.is_open()) file.fail_to("write");
  unlink(path.c_str());
  return file;
}

struct stat File::status() const {
  struct stat status{};
  if (fstat(descriptor(), &status) != 0) fail_to("read");
  return status;
}

void File::read_pieces(const std::function<void(std::string_view)>& receive) const {
  std::string piece(kPieceBytes, '\0');
  while (const ssize_t count = ::read(descriptor(), piece.data(), piece.size())) {
    if (count < 0) fail_to("read");
    receive({piece.data(), static_cast<std::size_t>(count)});
  }
}

void File::read_lines(const std::function<void(const Line&)>& receive) const {
  if (lseek(descriptor(), 0, SEEK_SET) != 0) fail_to("read");
  std::string text;
  std::uint64_t offset = 0;
  std::int64_t number = 1;
  read_pieces([&](std::string_view piece) {
    for (std::size_t end = 0; (end = piece.find('\n')) != std::string_view::npos; piece.remove_prefix(end + 1)) {
      text += piece.substr(0, end);
      deliver({text, {offset}, number++, true}, receive);
      offset += text.size() + 1;
      text.clear();
    }
    text += piece;
  });
  deliver({text, {offset}, number, false}, receive);
}

std::string File::read(Extent extent) const {
  std::string bytes(extent.size, '\0');
  std::size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t count =
        pread(descriptor(), &bytes[done], bytes.size() - done, static_cast<off_t>(extent.offset + done));
    if (count < 0) fail_to("read");
    if (count == 0) break;
    done += count;
  }
  bytes.resize(done);
  return bytes;
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor(), bytes.data(), bytes.size());
    if (count < 0) fail_to("write");
    bytes.remove_prefix(count);
  }
}

void File::truncate(std::uint64_t size) const {
  if (ftruncate(descriptor(), static_cast<off_t>(size)) != 0) fail_to("write");
}

void File::sync() const {
  if (fsync(descriptor()) != 0 && errno != EINVAL) fail_to("write");
}

void File::fail_to(std::string_view action) const {
  const bool is_full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
  fail("cannot {} {}: {}{}", action, name_, std::strerror(errno),
       is_full ? "; make room, and run the same command to go on" : "");
}

}  // namespace outrider::cli::batch
