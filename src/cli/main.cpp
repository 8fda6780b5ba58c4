#include <fmt/core.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <new>
#include <string>
#include <vector>

#include "cli/command_table.h"
#include "cli/commands.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "outrider/engine.h"

namespace outrider::cli {
namespace {

constexpr int kExitUsage = 2;

constexpr std::array kCommands{Command{"serve", "Serve a model through the OpenAI API", serve},
                               Command{"chat", "Chat with a model, or with a running server", chat},
                               Command{"complete", "Continue prompts with a model, or with a running server", complete},
                               Command{"run-batch", "Answer a file of requests", run_batch},
                               Command{"quantize", "Write a calibrated 4-bit copy of a model", quantize},
                               Command{"train-draft", "Train a draft head for a model or an adapter", train_draft},
                               Command{"bench", "Measure the engine, its kernels, its proposers or a server", bench},
                               Command{"doctor", "Show the CPU, limits and GPUs, and check each device", doctor}};

void print_help() {
  fmt::print("Outrider runs and serves large language models.\n\nUsage: outrider COMMAND [ARGUMENTS]\n\nCommands:\n");
  print_commands(kCommands);
  fmt::print(
      "\nOptions:\n"
      "  -h, --help     Show this help, or after a command, that command's\n"
      "  -v, --version  Show the version\n"
      "\nExample:\n"
      "  outrider serve HuggingFaceTB/SmolLM2-1.7B-Instruct\n");
}

void run(std::span<const std::string> arguments) {
  if (arguments.empty()) throw UsageError("no command was given; try `outrider serve MODEL` or `outrider --help`");
  const std::string& name = arguments.front();
  if (name == "-h" || name == "--help") return print_help();
  if (name == "-v" || name == "--version") return fmt::print("outrider {}\n", version());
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
  try {
    cli::run(std::vector<std::string>(argv + 1, argv + argc));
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
