#pragma once

#include <fmt/format.h>

#include "base/log.h"
#include "outrider/option_table.h"

namespace outrider {

// Sets the log's level, and names the options and variables that have no effect.
inline void start_log(const Configuration& config) {
  log::set_level(config.log_level);
  if (!config.ignored.empty()) log::info("These vLLM options have no effect here: {}", fmt::join(config.ignored, ", "));
}

}  // namespace outrider
