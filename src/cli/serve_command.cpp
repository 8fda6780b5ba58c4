#include <fmt/format.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>

#include "base/log.h"
#include "cli/commands.h"
#include "outrider/option_table.h"
#include "server/serve.h"

namespace outrider::cli {
namespace {

constexpr std::string_view kUsage = R"(Usage: outrider serve MODEL [OPTIONS]

Serves MODEL, a Hub id or a folder, through the OpenAI API. Options are spelled
as for `vllm serve`; --help=markdown also lists those that are ignored or
refused.
)";

// Returns whether help was asked for.
bool print_help(std::span<const std::string> arguments) {
  for (const std::string& argument : arguments) {
    if (argument != "-h" && argument != "--help" && !argument.starts_with("--help=")) continue;
    fmt::print("{}", argument == "--help=markdown" ? options_page() : std::string(kUsage) + options_help());
    return true;
  }
  return false;
}

Configuration read_configuration(std::span<const std::string> arguments) {
  try {
    Configuration config = parse_flags(arguments);
    if (!config.engine.model.empty()) return config;
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  throw UsageError("no model was given; name it first, as in `outrider serve HuggingFaceTB/SmolLM2-1.7B-Instruct`");
}

void prepare_process() {
  // Until the server takes these signals over there is nothing to finish, and a download resumes by itself. They need
  // a handler all the same, because the first process of a container has no default action.
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { std::_Exit(EXIT_SUCCESS); });
  std::signal(SIGPIPE, SIG_IGN);

  // Each client takes a file descriptor, and the usual soft limit is 1024.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

}  // namespace

void serve(std::span<const std::string> arguments) {
  if (print_help(arguments)) return;
  Configuration config = read_configuration(arguments);
  log::set_level(config.log_level);
  if (!config.ignored.empty()) log::info("These vLLM options have no effect here: {}", fmt::join(config.ignored, ", "));
  prepare_process();
  server::serve(std::move(config));
}

}  // namespace outrider::cli
