#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/flags.h"
#include "outrider/options.h"

namespace outrider::bench {

// A benchmark's flags.
class Flags : public client::Flags {
 public:
  using client::Flags::Flags;

  bool show_help(std::string_view usage) const { return client::Flags::show_help("bench " + std::string(usage)); }
  // What is left, as the options of `outrider serve`. `defaults` go before it.
  EngineOptions engine_options(std::vector<std::string> defaults) const;
  void refuse_the_rest() const;
};

}  // namespace outrider::bench
