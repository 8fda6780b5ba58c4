#include <csignal>
#include <filesystem>
#include <optional>

#include "base/error.h"
#include "base/log.h"
#include "cli/batch/destination.h"
#include "cli/batch/model_identity.h"
#include "cli/batch/runner.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "cli/signals.h"
#include "options/command_flags.h"

namespace outrider::cli {
namespace {

constexpr std::string_view kBatchUsage = R"(run-batch -i INPUT -o OUTPUT --model MODEL [OPTIONS]

Answers a file of requests in OpenAI's batch format. After an interruption, the
same command goes on. It also takes the options of `outrider serve`.)";

struct BatchInvocation {
  std::string input;
  std::string output;
  std::string staging_folder;
  bool discard_stale = false;
  bool enable_metrics = false;
  Configuration config;
};

// Returns nothing if help was asked for.
std::optional<BatchInvocation> read_invocation(std::span<const std::string> arguments) {
  CommandFlags flags(arguments);
  BatchInvocation invocation{
      .input = flags.text({"input-file", "i"}, "", "The requests, one a line: a file, a pipe or a URL"),
      .output = flags.text({"output-file", "o"}, "", "The results: a file, a pipe, or a URL that takes a PUT"),
      .staging_folder = flags.text({"output-tmp-dir"}, "", "Where the results for a pipe or a URL wait"),
      .discard_stale = flags.is_set("discard-stale", "Drop what the output holds from another input or model"),
      .enable_metrics = flags.is_set("enable-metrics", "Serve /metrics at --host and --port while the batch runs")};
  const std::optional<std::string> url = flags.optional_text({"url"}, "An older name of --host");
  if (flags.show_help(kBatchUsage)) return std::nullopt;
  std::vector<std::string> model_flags = flags.rest();
  if (url) model_flags.insert(model_flags.begin(), "--host=" + *url);
  invocation.config = read_model_flags(model_flags, flags.refusals());
  if (invocation.input.empty() || invocation.output.empty() || invocation.config.engine.model.empty())
    throw UsageError(
        "an input, an output and a model are needed, as in `outrider run-batch -i in.jsonl -o out.jsonl --model "
        "MODEL`");
  if (std::error_code ignored; std::filesystem::equivalent(invocation.input, invocation.output, ignored))
    throw UsageError(
        fmt::format("the input and the output are the same file, {}; choose another output", invocation.output));
  return invocation;
}

}  // namespace

void run_batch(std::span<const std::string> arguments) {
  const std::optional<BatchInvocation> invocation = read_invocation(arguments);
  if (!invocation) return;
  exit_on_signals();
  // A failed write then gets a message.
  std::signal(SIGPIPE, SIG_IGN);

  const batch::Input input(invocation->input, invocation->config.engine.seed);
  batch::ModelIdentity model(invocation->config);
  const batch::Destination destination(invocation->output, invocation->staging_folder, input, model);
  batch::Journal journal(destination.journal_path(), destination.journal_mode(), input, model);
  journal.resume(invocation->discard_stale);
  const std::size_t failed = batch::run(input, journal, model, invocation->enable_metrics);
  journal.finish();
  destination.deliver();

  if (failed > 0 && failed == input.size()) fail("every line failed; {} has the errors", destination.name());
  log::write(failed > 0 || input.size() == 0 ? log::Level::kWarning : log::Level::kInfo,
             fmt::format("{} has {} answer(s) and {} error(s)", destination.name(), input.size() - failed, failed));
}

}  // namespace outrider::cli
