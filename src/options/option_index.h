#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/option_table.h"

namespace outrider {

// Such as tp, which is written with one dash.
inline bool is_short_form(std::string_view alias) { return alias.size() <= 3; }

// Finds the options of a table by any of their spellings.
class OptionIndex {
 public:
  struct Match {
    const Option* option = nullptr;
    bool negated = false;  // Spelled as the no- twin of a switch.
    std::string key_path;  // What followed a JSON option's name and a dot, unless that key is itself an option.
  };

  explicit OptionIndex(Configuration& config);
  OptionIndex(const OptionIndex&) = delete;
  OptionIndex& operator=(const OptionIndex&) = delete;

  // Throws Error for an unknown name, suggesting the nearest one.
  Match find(std::string_view name) const;
  // Like `find`, for a name that must be declared just so.
  const Option& declared(std::string_view name) const;
  const std::vector<OptionGroup>& groups() const { return groups_; }

 private:
  const Option* exact(std::string_view name) const;
  [[noreturn]] void fail_unknown(std::string_view name) const;

  std::vector<OptionGroup> groups_;
  std::map<std::string, const Option*, std::less<>> by_name_;  // With dashes for underscores.
};

}  // namespace outrider
