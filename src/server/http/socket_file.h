#pragma once

#include <filesystem>
#include <string>

namespace outrider::http {

// Frees `path` for a Unix socket, by removing one that no process listens on. Throws Error if anything else is there.
void clear_socket_path(const std::string& path);

// Removes the file of a Unix socket that this process has bound.
class SocketFile {
 public:
  explicit SocketFile(const std::string& path) : path_(std::filesystem::absolute(path)) {}
  SocketFile(const SocketFile&) = delete;
  SocketFile& operator=(const SocketFile&) = delete;
  ~SocketFile();

 private:
  std::filesystem::path path_;
};

}  // namespace outrider::http
