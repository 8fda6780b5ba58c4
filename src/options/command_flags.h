#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "options/refusals.h"

namespace outrider {

// A command's own flags, beside those of the option table. Reading one takes it from the arguments, and adds it to the
// help. One that is refused gives its fallback, so that the others are read too.
class CommandFlags {
 public:
  // Without dashes. After the first, a name of one letter is a short form, such as -q.
  using Names = std::initializer_list<std::string_view>;

  explicit CommandFlags(std::span<const std::string> arguments) : arguments_(arguments.begin(), arguments.end()) {}

  std::optional<std::string> optional_text(Names names, std::string_view help);
  std::string text(Names names, std::string fallback, std::string_view help);
  std::optional<double> optional_number(Names names, double least, std::string_view help);
  double number(Names names, double fallback, double least, std::string_view help);
  std::optional<int> optional_count(Names names, int least, std::string_view help);
  int count(Names names, int fallback, int least, std::string_view help);
  std::vector<std::string> list(std::string_view name, std::string_view help);
  bool is_set(std::string_view name, std::string_view help);

  // These are for when every flag has been read. Prints the help if it was asked for, and returns whether it was.
  bool show_help(std::string_view usage) const;
  const std::vector<std::string>& rest() const { return arguments_; }
  const Refusals& refusals() const { return refusals_; }
  // For a command that takes no other flags.
  Refusals refusals_with_rest() const;

 private:
  void describe(Names names, std::string_view help);
  std::vector<std::string>::iterator find(Names names);

  std::vector<std::string> arguments_;
  std::string help_;
  Refusals refusals_;
};

}  // namespace outrider
