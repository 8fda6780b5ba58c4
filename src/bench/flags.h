#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "options/command_flags.h"
#include "outrider/options.h"

namespace outrider::bench {

// A benchmark's flags.
class Flags : public CommandFlags {
 public:
  using CommandFlags::CommandFlags;

  bool show_help(std::string_view usage) const { return CommandFlags::show_help("bench " + std::string(usage)); }
  // One of these two must follow. They throw Error naming all the flags that are refused, the benchmark's own too.
  // What is left, as the options of `outrider serve`. `defaults` go before it.
  EngineOptions engine_options(std::vector<std::string> defaults) const;
  void refuse_the_rest() const { refusals_with_rest().fail_if_any(); }
};

}  // namespace outrider::bench
