#pragma once

#include <chrono>
#include <string>

namespace outrider::cli {

// What was piped or redirected to a command that also has a prompt of its own.
class PipedInput {
 public:
  // It must be made before any file is opened, which would take the number of a closed standard input.
  PipedInput();

  // All of it, or nothing where there is a terminal, or a pipe that was only inherited and stays silent.
  std::string read() const;

 private:
  bool has_begun() const;

  bool is_redirected_;
  std::chrono::steady_clock::time_point deadline_;
};

}  // namespace outrider::cli
