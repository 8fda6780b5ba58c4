#include <memory>
#include <optional>

#include "base/error.h"
#include "base/host.h"
#include "cli/commands.h"
#include "cli/model_flags.h"
#include "cli/signals.h"
#include "cli/talk/conversation.h"
#include "cli/talk/piped_input.h"
#include "cli/talk/prompt_reader.h"
#include "cli/terminal.h"
#include "client/local_client.h"
#include "client/remote_client.h"
#include "client/transfer.h"
#include "options/command_flags.h"

// `outrider chat` and `outrider complete`.
namespace outrider::cli {
namespace {

constexpr const char* kDefaultUrl = "http://localhost:8000/v1";
constexpr std::string_view kImageCommand = "/image ";

struct TalkCommand {
  std::string_view name;
  std::string_view summary;
  bool is_chat;
};

struct TalkInvocation {
  ConversationOptions conversation;
  std::optional<std::string> quick;
  std::optional<std::string> image;
  std::optional<Configuration> model;  // If there is none, a server answers.
  std::string url;
  std::string api_key;
};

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
  const auto url = flags.optional_text({"url"}, fmt::format("The server ({})", kDefaultUrl));
  const auto key = flags.optional_text({"api-key"}, "Its key (OPENAI_API_KEY)");
  options.stats = flags.is_set("stats", "Show the time to the first token, and tokens a second");
  if (flags.show_help(
          fmt::format("{} [MODEL] [OPTIONS]\n\n{}\nWith MODEL, a Hub id or a folder, it needs no server, and "
                      "also takes the options of `outrider serve`.",
                      command.name, command.summary)))
    return std::nullopt;

  invocation.url = url.value_or(kDefaultUrl);
  invocation.api_key = key.value_or(environment("OPENAI_API_KEY").value_or(""));
  Refusals refusals = flags.refusals();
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

// A terminal quotes the name of a file that is dropped on it, or escapes its spaces.
std::string unquoted(std::string name) {
  name.erase(name.find_last_not_of(" '\"") + 1);
  name.erase(0, name.find_first_not_of(" '\""));
  std::erase(name, '\\');
  return name;
}

void talk_at_terminal(const TalkCommand& command, Conversation& conversation, PromptReader& prompts) {
  print_note(fmt::format("Using model: {}\nCtrl-C stops a reply, Ctrl-D ends, {}and \"\"\" encloses several lines.",
                         conversation.model_name(),
                         command.is_chat ? "/clear starts afresh, /image FILE attaches one, " : ""));
  while (const std::optional<std::string> prompt = prompts.next()) {
    try {
      if (command.is_chat && prompt == "/clear") {
        conversation.clear();
      } else if (command.is_chat && prompt->starts_with(kImageCommand)) {
        conversation.attach(unquoted(prompt->substr(kImageCommand.size())));
      } else if (!conversation.say(*prompt)) {
        print_note("[Stopped.]");
      }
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
  const std::optional<TalkInvocation> invocation = read_invocation(command, arguments);
  if (!invocation) return;
  exit_on_signals();
  const PipedInput input;
  std::optional<PromptReader> prompts;
  if (!invocation->quick) prompts.emplace();
  const std::unique_ptr<client::Client> client = connect(*invocation);
  try {
    Conversation conversation(*client, invocation->conversation);
    if (invocation->image) conversation.attach(*invocation->image);
    if (prompts && prompts->is_interactive()) return talk_at_terminal(command, conversation, *prompts);
    if (prompts) return talk_through_pipe(conversation, *prompts);
    if (!conversation.say(after_input(input.read(), *invocation->quick))) throw Interrupted(SIGINT);
  } catch (const client::Unreachable& error) {
    fail("{}; start `outrider serve`, correct --url, or do without a server by naming a model: `outrider {} MODEL`",
         error.what(), command.name);
  }
}

}  // namespace

void chat(std::span<const std::string> arguments) {
  talk({"chat", "Chats with a running server. Each line of input is a message.", true}, arguments);
}

void complete(std::span<const std::string> arguments) {
  talk({"complete", "Has a running server continue each line of input.", false}, arguments);
}

}  // namespace outrider::cli
