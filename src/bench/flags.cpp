#include "bench/flags.h"

#include "engine/loading/engine_options.h"
#include "options/parse.h"
#include "options/start_log.h"

namespace outrider::bench {

EngineOptions Flags::engine_options(std::vector<std::string> defaults) const {
  const bool model_first = !rest().empty() && !rest().front().starts_with('-');
  if (model_first) defaults.insert(defaults.begin(), rest().front());
  defaults.insert(defaults.end(), rest().begin() + (model_first ? 1 : 0), rest().end());
  Refusals all = refusals();
  const Configuration config = parse_flags(defaults, all);
  check_engine_options(config.engine, all);
  all.fail_if_any();
  start_log(config);
  return config.engine;
}

}  // namespace outrider::bench
