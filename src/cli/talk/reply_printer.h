#pragma once

#include <string_view>

namespace outrider::cli {

// Shows one reply as it arrives: the answer on standard output, and any reasoning on standard error.
class ReplyPrinter {
 public:
  ReplyPrinter();

  void reason(std::string_view text);
  // This and `end` throw std::system_error if standard output fails.
  void answer(std::string_view text);
  // A whole reply takes a line even if it is empty.
  void end(bool whole);

 private:
  void end_reasoning();
  void show_aside(std::string_view text) const;

  bool verbatim_;
  bool dims_;
  bool reasoning_ = false;
  bool reasoning_ends_line_ = false;
  bool answered_ = false;
};

}  // namespace outrider::cli
