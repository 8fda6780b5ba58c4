#include <algorithm>
#include <memory>
#include <optional>

#include "base/error.h"
#include "base/host.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "cli/signals.h"
#include "cli/talk/conversation.h"
#include "cli/talk/fitting_format.h"
#include "cli/talk/piped_input.h"
#include "cli/talk/prompt_reader.h"
#include "cli/talk/slash_commands.h"
#include "cli/terminal.h"
#include "client/local_client.h"
#include "client/remote_client.h"
#include "client/transfer.h"
#include "options/command_flags.h"
#include "options/values.h"

// `outrider run`, `chat` and `outrider complete`.
namespace outrider::cli {
namespace {

constexpr const char* kDefaultUrl = "http://localhost:8000/v1";

struct TalkCommand {
  std::string_view name;
  std::string_view summary;
  bool is_chat;
  bool is_run = false;  // It needs a model, and chooses the format of its weights.
};

struct TalkInvocation {
  ConversationOptions conversation;
  std::optional<std::string> quick;
  std::optional<std::string> image;
  std::optional<Configuration> model;  // If there is none, a server answers.
  std::string url;
  std::string api_key;
};

void read_sampling(CommandFlags& flags, ConversationOptions& options) {
  const auto read = [&](std::string name, double least, std::string_view help) {
    const std::optional<double> value = flags.optional_number({name}, least, help);
    std::ranges::replace(name, '-', '_');
    if (value) options.sampling[name] = *value;
  };
  read("temperature", 0, "0 always takes the likeliest token (the model's own)");
  options.top_k = flags.optional_count({"top-k"}, -1, "Sample among this many tokens");
  read("top-p", 0, "Sample among tokens with this much probability");
  read("min-p", 0, "Leave out tokens below this share of the likeliest");
  read("repetition-penalty", 0, "Above 1, discourages tokens that have occurred");
  read("presence-penalty", -2, "Discourages tokens that the reply has");
  read("frequency-penalty", -2, "The same, by how often it has them");
}

// Returns nothing if help was asked for. Free text is read first, as it may look like a flag.
std::optional<TalkInvocation> read_invocation(const TalkCommand& command, std::span<const std::string> arguments) {
  CommandFlags flags(arguments);
  TalkInvocation invocation{.conversation = {.is_chat = command.is_chat}};
  ConversationOptions& options = invocation.conversation;
  invocation.quick =
      flags.optional_text({"quick", "q"}, "Answer this one prompt, which follows any piped input, and exit");
  if (command.is_chat) options.system_prompt = flags.optional_text({"system-prompt"}, "The system message");
  if (command.is_chat) invocation.image = flags.optional_text({"image"}, "A file or a URL, for the first message");
  options.max_tokens = flags.optional_count({"max-tokens"}, 1, "The most tokens in a reply");
  options.model_name = flags.optional_text({"model-name"}, "The model or adapter to ask (the first one)");
  read_sampling(flags, options);
  const auto seed = flags.optional_text({"seed"}, "Makes the replies repeatable");
  options.stats = flags.is_set("stats", "Show the time to the first token, and tokens a second");
  std::optional<std::string> url;
  std::optional<std::string> key;
  if (!command.is_run) {
    url = flags.optional_text({"url"}, fmt::format("The server ({})", kDefaultUrl));
    key = flags.optional_text({"api-key"}, "Its key (OPENAI_API_KEY)");
  }
  if (flags.show_help(fmt::format("{} {} [OPTIONS]\n\n{}\nMODEL is a Hub id or a folder. It needs no server, and takes "
                                  "the options of `outrider serve`.",
                                  command.name, command.is_run ? "MODEL" : "[MODEL]", command.summary)))
    return std::nullopt;

  invocation.url = url.value_or(kDefaultUrl);
  invocation.api_key = key.value_or(environment("OPENAI_API_KEY").value_or(""));
  Refusals refusals = flags.refusals();
  if (seed && !(options.seed = parse_integer(*seed)))
    refusals.add(fmt::format("--seed must be a whole number, not '{}'", *seed));
  if (command.is_run && flags.rest().empty())
    refusals.add("no model was given; name it, as in `outrider run HuggingFaceTB/SmolLM2-1.7B-Instruct`");
  if (url && !flags.rest().empty()) {
    refusals.add(fmt::format(
        "'{}' does not go with --url; --model-name chooses among a server's models, and --help lists the options",
        flags.rest().front()));
  }
  if (url || flags.rest().empty()) {
    check_usage(refusals);
    return invocation;
  }
  invocation.model = read_model_flags(flags.rest(), refusals);
  if (invocation.model->engine.model.empty())
    throw UsageError(fmt::format("{} needs a model, as in `outrider {} MODEL`", flags.rest().front(), command.name));
  invocation.model->server.disable_log_stats = true;  // Its lines would cut into replies.
  return invocation;
}

std::unique_ptr<client::Client> connect(const TalkInvocation& invocation) {
  if (invocation.model) return std::make_unique<client::LocalClient>(*invocation.model);
  return std::make_unique<client::RemoteClient>(invocation.url, invocation.api_key);
}

void talk_at_terminal(Conversation& conversation, PromptReader& prompts) {
  print_note(fmt::format("Using model: {}\n/help lists the commands, and Ctrl-D ends.", conversation.model_name()));
  while (const std::optional<std::string> prompt = prompts.next()) {
    try {
      const Typed typed = run_slash_command(*prompt, conversation);
      if (typed == Typed::kGoodbye) return;
      if (typed == Typed::kPrompt && !conversation.say(*prompt)) print_note("[Stopped.]");
    } catch (const Error& error) {
      print_error(error.what());
      if (conversation.has_history()) print_note("[The earlier turns are kept; /clear forgets them.]");
    }
  }
}

void talk_through_pipe(Conversation& conversation, PromptReader& prompts) {
  int turns = 0;
  int failures = 0;
  while (const std::optional<std::string> prompt = prompts.next()) {
    ++turns;
    try {
      if (!conversation.say(*prompt)) throw Interrupted(SIGINT);
    } catch (const Error& error) {
      // With no server from the start, there is nothing to wait for.
      if (turns == 1 && dynamic_cast<const client::Unreachable*>(&error) != nullptr) throw;
      ++failures;
      print_error(fmt::format("prompt {}: {}", turns, error.what()));
    }
  }
  if (failures > 0) fail("{} of {} prompts got no reply", failures, turns);
}

// A question is best put after its text, and is then also what `complete` continues.
std::string after_input(std::string input, const std::string& prompt) {
  if (input.find_first_not_of(" \t\n") == std::string::npos) return prompt;
  input.resize(input.find_last_not_of('\n') + 1);
  return prompt.empty() ? input : input + "\n\n" + prompt;
}

void talk(const TalkCommand& command, std::span<const std::string> arguments) {
  std::optional<TalkInvocation> invocation = read_invocation(command, arguments);
  if (!invocation) return;
  exit_on_signals();
  const PipedInput input;
  std::optional<PromptReader> prompts;
  if (!invocation->quick) prompts.emplace();
  if (command.is_run) choose_fitting_format(*invocation->model);
  const std::unique_ptr<client::Client> client = connect(*invocation);
  try {
    Conversation conversation(*client, invocation->conversation);
    if (invocation->image) conversation.attach(*invocation->image);
    if (prompts && prompts->is_interactive()) return talk_at_terminal(conversation, *prompts);
    if (prompts) return talk_through_pipe(conversation, *prompts);
    if (!conversation.say(after_input(input.read(), *invocation->quick))) throw Interrupted(SIGINT);
  } catch (const client::Unreachable& error) {
    fail("{}; start `outrider serve`, correct --url, or do without a server by naming a model: `outrider {} MODEL`",
         error.what(), command.name);
  }
}

}  // namespace

void run(std::span<const std::string> arguments) {
  talk({"run", "Downloads MODEL, chooses a weight format that fits, and chats.", true, true}, arguments);
}

void chat(std::span<const std::string> arguments) {
  talk({"chat", "Chats with MODEL, or else with a running server. Each line of input is a message.", true}, arguments);
}

void complete(std::span<const std::string> arguments) {
  talk({"complete", "Has MODEL, or else a running server, continue each line of input.", false}, arguments);
}

}  // namespace outrider::cli
