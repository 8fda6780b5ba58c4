#include <fmt/core.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <new>
#include <string>
#include <vector>

#include "base/own_files.h"
#include "cli/command_table.h"
#include "cli/commands.h"
#include "cli/completion.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "grammar/xgrammar/messages.h"
#include "grammar/xgrammar/parser_main.h"
#include "outrider/engine.h"

namespace outrider::cli {
namespace {

constexpr int kExitUsage = 2;

void completion(std::span<const std::string> arguments);

constexpr std::array kCommands{
    Command{"run", "Download a model, choose a weight format that fits, and chat", run, true},
    Command{"serve", "Serve a model through the OpenAI API", serve, true},
    Command{"pull", "Download a model", pull, true},
    Command{"list", "List the models that are downloaded", list},
    Command{"rm", "Delete downloaded models", rm},
    Command{"chat", "Chat with a model, or with a running server", chat, true},
    Command{"complete", "Continue prompts with a model, or with a running server", complete, true},
    Command{"run-batch", "Answer a file of requests", run_batch, true},
    Command{"quantize", "Write a calibrated 4-bit copy of a model", quantize, true},
    Command{"train-draft", "Train a draft head for a model or an adapter", train_draft},
    Command{"bench", "Measure the engine, its kernels, its proposers or a server", bench},
    Command{"doctor", "Show the CPU, limits and GPUs, and check each device", doctor},
    Command{"completion", "Print completions for bash or zsh", completion}};

void completion(std::span<const std::string> arguments) { print_completion(kCommands, arguments); }

void print_help() {
  fmt::print("Outrider runs and serves large language models.\n\nUsage: outrider COMMAND [ARGUMENTS]\n\nCommands:\n");
  print_commands(kCommands);
  fmt::print(
      "\nOptions:\n"
      "  -h, --help     Show this help, or after a command, that command's\n"
      "  -v, --version  Show the version\n"
      "\nExamples:\n"
      "  outrider run HuggingFaceTB/SmolLM2-1.7B-Instruct\n"
      "  outrider serve HuggingFaceTB/SmolLM2-1.7B-Instruct\n");
}

void dispatch(std::span<const std::string> arguments) {
  if (arguments.empty()) throw UsageError("no command was given; try `outrider serve MODEL` or `outrider --help`");
  const std::string& name = arguments.front();
  if (name == "-h" || name == "--help") return print_help();
  if (name == "-v" || name == "--version") return fmt::print("outrider {}\n", version());
  if (name == grammar::kParserCommand) return grammar::serve_parse_requests();
  if (const Command* command = find_command(kCommands, name)) return command->run(arguments.subspan(1));
  throw UsageError(fmt::format("unknown command '{}'; try `outrider serve MODEL` or `outrider --help`", name));
}

int report(const char* message, int status) {
  print_error(message);
  return status;
}

}  // namespace
}  // namespace outrider::cli

int main(int argc, char** argv) {
  namespace cli = outrider::cli;
  std::signal(SIGXFSZ, SIG_IGN);  // A write beyond `ulimit -f` then fails with a message, as on a full disk.
  outrider::set_own_program("/proc/self/exe");
  try {
    cli::dispatch(std::vector<std::string>(argv + 1, argv + argc));
    return EXIT_SUCCESS;
  } catch (const cli::UsageError& error) {
    return cli::report(error.what(), cli::kExitUsage);
  } catch (const cli::Interrupted& interruption) {
    return interruption.exit_status();
  } catch (const std::bad_alloc&) {
    return cli::report("out of memory; choose a smaller model, or lower --kv-cache-memory-bytes", EXIT_FAILURE);
  } catch (const std::exception& error) {
    return cli::report(error.what(), EXIT_FAILURE);
  }
}
