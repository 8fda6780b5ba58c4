#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/text_reader.h"

namespace outrider::cli {

// Prompts from standard input, one a line. A terminal gets line editing, a history, and several lines
// in a paste or between """.
class PromptReader {
 public:
  // It may set the locale, so it must be made before other threads are.
  PromptReader();
  ~PromptReader();

  bool is_interactive() const { return editor_ != nullptr; }
  // The next prompt that is not blank, or nothing at the end of the input.
  std::optional<std::string> next();

 private:
  class Editor;

  std::optional<std::string> read_piped_line();

  std::unique_ptr<Editor> editor_;
  std::optional<TextReader> pipe_;  // Where there is no editor.
  LineEnds line_ends_;
  std::string pending_;
};

}  // namespace outrider::cli
