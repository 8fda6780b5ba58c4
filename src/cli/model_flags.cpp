#include "cli/model_flags.h"

#include <utility>

#include "cli/commands.h"
#include "engine/loading/engine_options.h"
#include "options/parse.h"
#include "options/start_log.h"
#include "outrider/engine.h"
#include "server/chat/reply_options.h"

namespace outrider::cli {
namespace {

// The server's check ends at its first finding, so it also gets the reasoning parser alone.
void check_parsers(const ServerOptions& options, Refusals& refusals) {
  ServerOptions reasoning;
  reasoning.reasoning_parser = options.reasoning_parser;
  refusals.attempt([&] { server::check_reply_options(options); });
  refusals.attempt([&] { server::check_reply_options(reasoning); });
}

Configuration read_checked_flags(std::span<const std::string> arguments, Refusals refusals, bool may_be_dry_run) {
  Configuration config = parse_flags(arguments, refusals);
  if (config.dry_run && !may_be_dry_run)
    refusals.add("--dry-run belongs to `outrider serve`, which checks the same options");
  const bool is_usage_error = !refusals.empty();
  check_engine_options(config.engine, refusals);
  check_parsers(config.server, refusals);
  if (is_usage_error) throw UsageError(refusals.text());
  refusals.fail_if_any();
  start_log(config);
  return config;
}

}  // namespace

Configuration read_serve_flags(std::span<const std::string> arguments) {
  return read_checked_flags(arguments, {}, true);
}

Configuration read_model_flags(std::span<const std::string> arguments, Refusals own) {
  Configuration config = read_checked_flags(arguments, std::move(own), false);
  serve_if_secondary_rank(config.engine);
  return config;
}

}  // namespace outrider::cli
