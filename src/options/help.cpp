#include "options/help.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/lower_case.h"
#include "options/option_index.h"
#include "options/vllm_variables.h"
#include "outrider/option_table.h"

namespace outrider {
namespace {

using enum Option::Syntax;
using enum Option::Support;

constexpr std::string_view kPageIntroduction = R"(# Options

<!-- Generated: outrider serve --help=markdown > docs/options.md -->

    outrider serve MODEL [OPTIONS]

Names and meanings are those of `vllm serve`. Flags win over a `--config` file, which wins over the environment.

| Spelling | Rule |
|---|---|
| Names | `_` equals `-`. Both `--port 80` and `--port=80` work. |
| Switches | Each has a `--no-` twin, and may be followed by `true` or `false`. |
| Lists | Values are separated by spaces, so put the model before them. The three `--allowed-` lists may also be JSON, as in `'["a", "b"]'`. |
| `None` | Leaves an option that takes one value at its default. |
| Sizes | `k`, `m`, `g` and `t` are powers of 1000; `K`, `M`, `G` and `T` are powers of 1024. |
| JSON | `--hf-overrides.a.b 1` sets one key, as in `--hf-overrides '{"a": {"b": 1}}'`. `--hf-overrides.a+ x,y` appends to a list. |
| YAML | Keys are the names of flags, `model` included. A nested map is a JSON value. |
)";

struct CommonOption {
  std::string_view name;
  std::string_view summary;
};

constexpr std::array kCommonOptions{CommonOption{"host", "0.0.0.0 accepts other machines"},
                                    CommonOption{"port", "The port to listen on"},
                                    CommonOption{"api-key", "Keys, one of which clients must send"},
                                    CommonOption{"served-model-name", "The names that clients call the model"},
                                    CommonOption{"max-model-len", "The most tokens in a prompt and its reply"},
                                    CommonOption{"quantization", "int8, int4 or fp8: smaller and faster"},
                                    CommonOption{"speculative-config", "A draft, for faster replies"},
                                    CommonOption{"lora-modules", "Adapters as NAME=PATH, with --enable-lora"},
                                    CommonOption{"tensor-parallel-size", "The GPUs that share each layer"},
                                    CommonOption{"config", "A YAML file of options"},
                                    CommonOption{"dry-run", "Show the plan, and load nothing"}};

// In lower case, with dashes for underscores.
std::string folded(std::string_view text) {
  std::string word = lower_case(text);
  std::ranges::replace(word, '_', '-');
  return word;
}

std::string topic_of(const OptionGroup& group) {
  return folded(group.title.substr(0, group.title.find_first_of(" ,")));
}

std::vector<OptionGroup> implemented_groups(Configuration& config) {
  std::vector<OptionGroup> groups = option_table(config);
  std::erase_if(groups, [](const OptionGroup& group) { return group.options.front().support != kImplemented; });
  return groups;
}

template <typename... Pointers>
bool holds_one_of(const Option::Field& field) {
  return (std::holds_alternative<Pointers>(field) || ...);
}

std::string_view placeholder(const Option& option) {
  if (option.syntax == kSwitch) return "";
  if (option.syntax == kList || option.syntax == kJsonList) return " TEXT...";
  if (option.syntax == kOptionalValue) return " [TEXT]";
  if (option.syntax == kSize) return " SIZE";
  if (option.syntax == kJson) return " JSON";
  if (holds_one_of<int*, std::optional<int>*, std::optional<std::int64_t>*>(option.field)) return " N";
  return holds_one_of<double*, std::optional<double>*>(option.field) ? " NUMBER" : " TEXT";
}

// Empty where the engine chooses.
std::string default_value(const Option& option) {
  if (const auto* field = std::get_if<bool*>(&option.field)) return **field ? "on" : "off";
  if (const auto* field = std::get_if<int*>(&option.field)) return fmt::to_string(**field);
  if (const auto* field = std::get_if<double*>(&option.field)) return fmt::to_string(**field);
  if (const auto* field = std::get_if<std::string*>(&option.field)) return **field;
  return "";
}

std::vector<std::string> spellings(const std::vector<std::string_view>& names) {
  std::vector<std::string> flags;
  for (const std::string_view name : names) flags.push_back((is_short_form(name) ? "-" : "--") + std::string(name));
  return flags;
}

// `quote` surrounds whatever the user would type.
std::string description(const Option& option, std::string_view quote) {
  std::string text(option.help);
  const auto add = [&](std::string_view lead, const auto& words) {
    for (std::size_t i = 0; i < words.size(); ++i) {
      text += fmt::format("{0}{1}{2}{1}", i == 0 ? lead : ", ", quote, words[i]);
    }
    if (!words.empty()) text += '.';
  };
  add(" One of ", option.choices);
  add(" Also ", spellings(option.aliases));
  if (option.variable) add(" Variable: ", std::vector{option.variable});
  return text;
}

std::string wrapped(std::string_view text, std::size_t indent, std::size_t width) {
  std::string lines;
  while (!text.empty()) {
    const std::size_t room = width - indent;
    const std::size_t length = text.size() <= room ? text.size() : std::min(text.rfind(' ', room), text.size());
    lines += fmt::format("{:{}}{}\n", "", indent, text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return lines;
}

std::string implemented_table(const std::vector<Option>& options) {
  std::string table = "| Option | Default | Meaning |\n|---|---|---|\n";
  for (const Option& option : options) {
    table += fmt::format("| `--{}{}` | {} | {} |\n", option.name, placeholder(option), default_value(option),
                         description(option, "`"));
  }
  return table;
}

std::string ignored_list(const std::vector<Option>& options) {
  std::vector<std::string> names;
  for (const Option& option : options) {
    names.push_back(fmt::format("`--{}`", option.name));
    for (const std::string& alias : spellings(option.aliases)) names.push_back(fmt::format("`{}`", alias));
  }
  std::sort(names.begin(), names.end());
  return "These vLLM options cannot change a result here. One line of the log names those that were given.\n\n" +
         wrapped(fmt::to_string(fmt::join(names, ", ")), 0, 120);
}

std::string refused_table(const std::vector<Option>& options) {
  std::string table =
      "These vLLM options ask for something that Outrider lacks, and stop it from starting. A neutral value passes:\n"
      "a switch that is off, `None`, or a value in brackets below.\n\n| Lacking | Options |\n|---|---|\n";
  for (std::size_t i = 0; i < options.size(); ++i) {
    const Option& option = options[i];
    table += i == 0 || options[i - 1].help != option.help ? fmt::format("| {} | ", option.help) : ", ";
    table += fmt::format("`--{}`", option.name);
    for (const std::string& alias : spellings(option.aliases)) table += fmt::format(" or `{}`", alias);
    if (!option.choices.empty()) table += fmt::format(" ({})", fmt::join(option.choices, ", "));
    if (i + 1 == options.size() || options[i + 1].help != option.help) table += " |\n";
  }
  return table;
}

std::string variables_section() {
  std::string page =
      "\n## Variables\n\nEvery command that loads a model treats vLLM's variables alike, and so does Python. Values "
      "are "
      "read as vLLM reads them,\nand an empty one counts as unset. These are honoured:\n\n"
      "| Variable | Meaning |\n|---|---|\n";
  for (const HonouredVariable& variable : honoured_variables())
    page += fmt::format("| `{}` | {} |\n", variable.name, variable.help);
  page += "\nThese stop a start, unless their value is neutral:\n\n| Variable | Lacking | Neutral |\n|---|---|---|\n";
  for (const RefusedVariable& variable : refused_variables())
    page += fmt::format("| `{}` | {} | {} |\n", variable.name, variable.lacking, variable.neutral.description);
  std::vector<std::string_view> ignored = ignored_variables();
  std::ranges::sort(ignored);
  return page +
         "\nThe rest, shown without `VLLM_`, have no effect. One line of the log names those that are set, and any "
         "that is unknown,\nbut for those that Kubernetes and vLLM's images set by themselves.\n\n" +
         wrapped(fmt::format("`{}`", fmt::join(ignored, "`, `")), 0, 120);
}

}  // namespace

std::string options_summary() {
  Configuration defaults;
  std::vector<Option> options;
  std::vector<std::string> topics;
  for (const OptionGroup& group : implemented_groups(defaults)) {
    options.insert(options.end(), group.options.begin(), group.options.end());
    topics.push_back(topic_of(group));
  }
  std::string help = "\n";
  for (const auto& [name, summary] : kCommonOptions) {
    const Option& option = options.at(std::ranges::find(options, name, &Option::name) - options.begin());
    const std::string initial = option.syntax == kSwitch ? "" : default_value(option);
    help += fmt::format("  {:<30}{}{}\n", fmt::format("--{}{}", name, placeholder(option)), summary,
                        initial.empty() ? "" : " (" + initial + ")");
  }
  return help + "\n" +
         wrapped(fmt::format("--help=GROUP shows one of: {}. --help=WORD searches the names, --help=all shows all, and "
                             "--help=markdown also those of vLLM's that are ignored or refused.",
                             fmt::join(topics, ", ")),
                 0, 80);
}

std::string options_help(std::string_view topic) {
  Configuration defaults;
  std::vector<OptionGroup> groups = implemented_groups(defaults);
  std::string word = folded(topic);
  word.erase(0, word.find_first_not_of('-'));
  if (const auto named = std::ranges::find(groups, word, topic_of); named != groups.end()) {
    groups = {*named};
  } else if (word != "all") {
    for (OptionGroup& group : groups)
      std::erase_if(group.options,
                    [&](const Option& option) { return option.name.find(word) == std::string_view::npos; });
  }
  std::string help;
  for (const OptionGroup& group : groups) {
    if (!group.options.empty()) help += fmt::format("\n{}:\n", group.title);
    for (const Option& option : group.options) {
      const std::string initial = default_value(option);
      help += fmt::format("  --{}{}", option.name, placeholder(option));
      help += initial.empty() ? "\n" : fmt::format("  (default: {})\n", initial);
      help += wrapped(description(option, ""), 6, 80);
    }
  }
  return help;
}

std::string options_page() {
  Configuration defaults;
  std::string page(kPageIntroduction);
  for (const OptionGroup& group : option_table(defaults)) {
    page += fmt::format("\n## {}\n\n", group.title);
    switch (group.options.front().support) {
      case kImplemented:
        page += implemented_table(group.options);
        break;
      case kIgnored:
        page += ignored_list(group.options);
        break;
      case kRefused:
        page += refused_table(group.options);
        break;
    }
  }
  return page + variables_section();
}

}  // namespace outrider
