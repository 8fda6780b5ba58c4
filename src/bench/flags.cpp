#include "bench/flags.h"

#include "base/error.h"
#include "outrider/option_table.h"

namespace outrider::bench {

EngineOptions Flags::engine_options(std::vector<std::string> defaults) const {
  const bool model_first = !rest().empty() && !rest().front().starts_with('-');
  if (model_first) defaults.insert(defaults.begin(), rest().front());
  defaults.insert(defaults.end(), rest().begin() + (model_first ? 1 : 0), rest().end());
  return parse_flags(defaults).engine;
}

void Flags::refuse_the_rest() const {
  for (const std::string& argument : rest()) {
    // These two of vLLM's mean nothing here.
    if (argument != "--trust-remote-code" && argument != "--disable-tqdm")
      fail("unknown option {}; --help lists them", argument);
  }
}

}  // namespace outrider::bench
