#include "server/http/socket_file.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <system_error>

#include "base/descriptor.h"
#include "base/error.h"

namespace outrider::http {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLongestPath = sizeof(sockaddr_un::sun_path) - 1;

bool is_abandoned(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.copy(address.sun_path, kLongestPath);
  // It must not wait for a server whose backlog is full.
  const Descriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  return connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
         errno == ECONNREFUSED;
}

}  // namespace

void clear_socket_path(const std::string& path) {
  if (path.size() > kLongestPath) fail("--uds {} is longer than {} bytes; choose a shorter path", path, kLongestPath);
  std::error_code ignored;  // Binding reports whatever remains wrong.
  const fs::file_status status = fs::symlink_status(path, ignored);
  if (!fs::exists(status)) return;
  if (!fs::is_socket(status)) fail("--uds {} exists and is not a socket; remove it, or choose another path", path);
  if (!is_abandoned(path)) fail("--uds {} is in use; stop the server that has it, or choose another path", path);
  fs::remove(path, ignored);
}

SocketFile::~SocketFile() {
  std::error_code ignored;
  fs::remove(path_, ignored);
}

}  // namespace outrider::http
