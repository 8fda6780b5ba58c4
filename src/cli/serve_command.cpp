#include <fmt/format.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>

#include "base/host.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "device/find_gpus.h"
#include "options/help.h"
#include "outrider/engine.h"
#include "outrider/option_table.h"
#include "server/adapter_registry.h"
#include "server/api.h"
#include "server/chat/reply_options.h"
#include "server/serve.h"

namespace outrider::cli {
namespace {

constexpr std::string_view kServeUsage = R"(Usage: outrider serve MODEL [OPTIONS]

Serves MODEL, a Hub id or a folder, through the OpenAI API, with a chat page.
Options are spelled as for `vllm serve`.
)";

std::string help_on(std::string_view topic) {
  if (topic == "markdown") return options_page();
  const std::string options = topic.empty() ? options_summary() : options_help(topic);
  if (options.empty()) throw UsageError(fmt::format("no group or option matches '{}'; --help names the groups", topic));
  return std::string(kServeUsage) + options;
}

// Returns whether help was asked for.
bool print_help(std::span<const std::string> arguments) {
  for (const std::string& argument : arguments) {
    if (argument != "-h" && argument != "--help" && !argument.starts_with("--help=")) continue;
    fmt::print("{}", help_on(argument.starts_with("--help=") ? argument.substr(argument.find('=') + 1) : ""));
    return true;
  }
  return false;
}

Configuration read_configuration(std::span<const std::string> arguments) {
  Configuration config = read_serve_flags(arguments);
  if (!config.engine.model.empty()) return config;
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

void print_plan(const Configuration& config, const EngineInfo& info) {
  const auto row = [](std::string_view label, const std::string& text) { fmt::print("{:<17}{}\n", label, text); };
  row("Model", fmt::format("{} ({})", config.engine.model, info.architecture));
  row("Weights", fmt::format("{} in {}", describe_bytes(info.weight_bytes - info.draft_bytes), info.dtype));
  row("Draft", info.draft_bytes > 0 ? fmt::format("{} for {}", describe_bytes(info.draft_bytes), info.speculation)
                                    : info.speculation);
  row("KV cache", fmt::format("{} in {}, for {} tokens in blocks of {}", describe_bytes(info.cache_bytes),
                              info.cache_dtype, std::int64_t{info.cache_blocks} * info.block_size, info.block_size));
  if (info.recurrent_states > 0)
    row("Recurrent",
        fmt::format("{} of that, for {} states", describe_bytes(info.recurrent_bytes), info.recurrent_states));
  row("Longest request", fmt::format("{} tokens", info.max_model_len));
  row("Adapters", info.max_loras > 0
                      ? fmt::format("up to {}, and {} in one step", describe_bytes(info.adapter_bytes), info.max_loras)
                      : "off");
  row("Total", "up to " +
                   describe_bytes(info.weight_bytes - info.offloaded_bytes + info.cache_bytes + info.adapter_bytes) +
                   (info.offloaded_bytes > 0 ? " of the GPU's" : ""));
  row(info.uses_host_memory ? "Host memory" : "GPU memory",
      fmt::format("{} available of {}", describe_bytes(info.available_memory_bytes),
                  describe_bytes(info.host_memory_bytes)));
  row("Device", info.uses_host_memory ? "CPU" : describe(find_gpus().survey.gpus.front()));
  if (info.ranks > 1) row("Ranks", fmt::to_string(info.ranks));
  if (info.replicas > 1) row("Replicas", fmt::format("{}, each with all of the above", info.replicas));
  if (!info.placement.empty()) row("Placement", info.placement);
  row("Threads", fmt::to_string(info.threads));
  row("Kernels", info.kernels);
}

void dry_run(Configuration config) {
  server::check_options(config.server);
  config.server.served_model_names = server::served_names(config);
  Engine engine(config.engine, Engine::PlanOnly{});
  server::settle_reply_options(config.server, engine);
  const server::AdapterRegistry adapters(engine, config.server);
  print_plan(config, engine.info());
}

}  // namespace

void serve(std::span<const std::string> arguments) {
  if (print_help(arguments)) return;
  Configuration config = read_configuration(arguments);
  serve_if_secondary_rank(config.engine);
  if (config.dry_run) return dry_run(std::move(config));
  prepare_process();
  server::serve(std::move(config));
}

}  // namespace outrider::cli
