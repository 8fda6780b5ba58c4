#include "cli/model_flags.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/log.h"
#include "outrider/engine.h"

namespace outrider::cli {

void start_log(const Configuration& config) {
  log::set_level(config.log_level);
  if (!config.ignored.empty()) log::info("These vLLM options have no effect here: {}", fmt::join(config.ignored, ", "));
}

Configuration read_model_flags(std::span<const std::string> arguments) {
  Configuration config = parse_flags(arguments);
  if (config.dry_run) fail("--dry-run belongs to `outrider serve`, which checks the same options");
  start_log(config);
  serve_if_secondary_rank(config.engine);
  return config;
}

}  // namespace outrider::cli
