#include "cli/model_flags.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/log.h"

namespace outrider::cli {

Configuration read_model_flags(std::span<const std::string> arguments) {
  Configuration config = parse_flags(arguments);
  if (config.dry_run) fail("--dry-run belongs to `outrider serve`, which checks the same options");
  log::set_level(config.log_level);
  if (!config.ignored.empty()) log::info("These vLLM options have no effect here: {}", fmt::join(config.ignored, ", "));
  return config;
}

}  // namespace outrider::cli
