#include "cli/talk/slash_commands.h"

#include <array>

#include "base/error.h"
#include "base/trim.h"
#include "cli/terminal.h"

namespace outrider::cli {
namespace {

constexpr std::string_view kBlanks = " \t\n";

struct SlashCommand {
  std::string_view name;
  std::string_view argument;
  std::string_view summary;
  bool is_for_chat;
  void (*run)(Conversation&, const std::string& argument);  // Null ends the conversation.
};

// A terminal quotes the name of a file that is dropped on it, or escapes its spaces.
void attach(Conversation& conversation, const std::string& argument) {
  std::string name(trim(argument, " '\""));
  std::erase(name, '\\');
  if (name.empty()) fail("/image needs a file or a URL");
  conversation.attach(name);
}

void clear(Conversation& conversation, const std::string& /*argument*/) { conversation.clear(); }

void set_system(Conversation& conversation, const std::string& text) {
  conversation.set_system_prompt(text.empty() ? std::nullopt : std::optional(text));
  print_note(text.empty() ? "[There is no system message.]" : "[The system message is set.]");
}

void show_help(Conversation& conversation, const std::string& /*argument*/);

constexpr std::array kSlashCommands{
    SlashCommand{"/system", "TEXT", "Set the system message, or without TEXT, remove it", true, set_system},
    SlashCommand{"/image", "FILE", "Add an image to the next message", true, attach},
    SlashCommand{"/clear", "", "Forget the earlier turns", true, clear},
    SlashCommand{"/help", "", "Show this", false, show_help},
    SlashCommand{"/bye", "", "End, as Ctrl-D does", false, nullptr}};

bool applies(const SlashCommand& command, const Conversation& conversation) {
  return conversation.is_chat() || !command.is_for_chat;
}

void show_help(Conversation& conversation, const std::string& /*argument*/) {
  for (const SlashCommand& command : kSlashCommands) {
    if (applies(command, conversation))
      print_note(fmt::format("  {:<14}{}", fmt::format("{} {}", command.name, command.argument), command.summary));
  }
  print_note(R"(Ctrl-C stops a reply. A paste is one message, and so are lines between """ and """.)");
}

}  // namespace

Typed run_slash_command(std::string_view line, Conversation& conversation) {
  if (!line.starts_with('/')) return Typed::kPrompt;
  const std::string_view name = line.substr(0, line.find_first_of(kBlanks));
  const std::string argument(trim(line.substr(name.size()), kBlanks));
  for (const SlashCommand& command : kSlashCommands) {
    if (command.name != name || !applies(command, conversation) || (command.argument.empty() && !argument.empty()))
      continue;
    if (command.run == nullptr) return Typed::kGoodbye;
    command.run(conversation, argument);
    return Typed::kCommand;
  }
  // A path, a sentence that begins with one, and Qwen3's switches are for the model.
  if (argument.empty() && name != "/think" && name != "/no_think" &&
      name.find_first_of("/.", 1) == std::string_view::npos)
    fail("{} is no command; /help lists them, and a space before it sends it to the model", name);
  return Typed::kPrompt;
}

}  // namespace outrider::cli
