#pragma once

#include <csignal>
#include <utility>
#include <vector>

namespace outrider::cli {

// While it lives, the terminal marks what is pasted, as in xterm's bracketed paste mode. A signal that ends or suspends
// the program first undoes that, and any change to the terminal's modes. There may be one at a time.
class PasteMode {
 public:
  PasteMode();
  PasteMode(const PasteMode&) = delete;
  ~PasteMode();

 private:
  std::vector<std::pair<int, struct sigaction>> replaced_;
};

}  // namespace outrider::cli
