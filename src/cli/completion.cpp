#include "cli/completion.h"

#include <fmt/format.h>

#include <vector>

#include "cli/commands.h"
#include "options/command_flags.h"
#include "outrider/option_table.h"

namespace outrider::cli {
namespace {

// A command's own flags are read from its help, which their declarations write. What has no match is a file's name.
constexpr std::string_view kScript = R"sh(_outrider() {{
  local program=${{COMP_WORDS[0]}} name=${{COMP_WORDS[1]}} word=${{COMP_WORDS[COMP_CWORD]}} candidates=
  local flag=${{COMP_WORDS[COMP_CWORD - 1]}}
  [[ $program == '~/'* ]] && program=$HOME${{program:1}}
  [[ $flag == = ]] && flag=${{COMP_WORDS[COMP_CWORD - 2]}}
  [[ $word == = ]] && word=
  if ((COMP_CWORD == 1)); then
    candidates='{commands}'
  elif [[ $word == -* ]]; then
    candidates=$("$program" "$name" --help 2>/dev/null | sed -nE 's/^  (-., )?(--[a-z0-9-]+).*/\2/p')
    case $name in {model_commands}) candidates+=' {flags}' ;; esac
  else
    case $flag in
{choices}      -*) ;;
      *)
        # compgen would expand whatever else a folder's name holds.
        case $name in rm | {model_commands})
          candidates=$("$program" list --names 2>/dev/null | grep -E '^[A-Za-z0-9._/-]+$')
          [[ $name == rm || $ZSH_VERSION ]] || compopt -o plusdirs 2>/dev/null
        esac
    esac
  fi
  COMPREPLY=($(compgen -W "$candidates" -- "$word" | sort -u))
}}
complete -o default -F _outrider outrider
)sh";

std::string bash_script(std::span<const Command> commands) {
  std::vector<std::string_view> names;
  std::vector<std::string_view> model_commands;
  for (const Command& command : commands) {
    names.push_back(command.name);
    if (command.takes_serve_options) model_commands.push_back(command.name);
  }
  std::vector<std::string> flags;
  std::string choices;
  Configuration defaults;
  for (const OptionGroup& group : option_table(defaults)) {
    for (const Option& option : group.options) {
      if (option.support != Option::Support::kImplemented) continue;
      flags.push_back(fmt::format("--{}", option.name));
      if (option.syntax == Option::Syntax::kSwitch) flags.push_back(fmt::format("--no-{}", option.name));
      if (!option.choices.empty())
        choices += fmt::format("      --{}) candidates='{}' ;;\n", option.name, fmt::join(option.choices, " "));
    }
  }
  return fmt::format(kScript, fmt::arg("commands", fmt::to_string(fmt::join(names, " "))),
                     fmt::arg("model_commands", fmt::to_string(fmt::join(model_commands, " | "))),
                     fmt::arg("flags", fmt::to_string(fmt::join(flags, " "))), fmt::arg("choices", choices));
}

}  // namespace

void print_completion(std::span<const Command> commands, std::span<const std::string> arguments) {
  if (CommandFlags(arguments).show_help("completion bash|zsh\n\nPrints the shell's completions. In ~/.bashrc:\n\n"
                                        "    eval \"$(outrider completion bash)\""))
    return;
  if (arguments.size() != 1 || (arguments.front() != "bash" && arguments.front() != "zsh"))
    throw UsageError("name the shell, as in `outrider completion bash` or `outrider completion zsh`");
  if (arguments.front() == "zsh") fmt::print("autoload -U +X bashcompinit && bashcompinit\n");
  fmt::print("{}", bash_script(commands));
}

}  // namespace outrider::cli
