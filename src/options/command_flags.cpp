#include "options/command_flags.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "options/values.h"

namespace outrider {
namespace {

bool is_short(CommandFlags::Names names, std::string_view name) { return name.size() == 1 && name != *names.begin(); }

double to_number(std::string_view name, const std::string& given, double least) {
  const std::optional<double> value = parse_real(given);
  if (!value || !(*value >= least)) fail("--{} must be a number of at least {}, not '{}'", name, least, given);
  return *value;
}

int to_count(std::string_view name, double value) {
  constexpr double kMost = 1e9;
  if (value != std::floor(value) || value > kMost)
    fail("--{} must be a whole number up to {}, not {}", name, kMost, value);
  return static_cast<int>(value);
}

}  // namespace

void CommandFlags::describe(Names names, std::string_view help) {
  std::string spelled = fmt::format("--{}", *names.begin());
  for (const std::string_view name : names) {
    if (is_short(names, name)) spelled = fmt::format("-{}, {}", name, spelled);
  }
  help_ += fmt::format("  {:<24}{}\n", spelled, help);
}

std::vector<std::string>::iterator CommandFlags::find(Names names) {
  return std::ranges::find_if(arguments_, [&](const std::string& argument) {
    if (!argument.starts_with('-')) return false;
    std::string flag = argument.substr(0, argument.find('='));
    std::ranges::replace(flag, '_', '-');
    return std::ranges::any_of(
        names, [&](std::string_view name) { return flag == (is_short(names, name) ? "-" : "--") + std::string(name); });
  });
}

std::optional<std::string> CommandFlags::optional_text(Names names, std::string_view help) {
  describe(names, help);
  std::optional<std::string> value;
  for (auto flag = find(names); flag != arguments_.end(); flag = find(names)) {
    const std::size_t equals = flag->find('=');
    const bool joined = equals != std::string::npos;
    if (!joined && flag + 1 == arguments_.end()) {
      refusals_.add(*flag + " needs a value");
      arguments_.pop_back();
      break;
    }
    value = joined ? flag->substr(equals + 1) : flag[1];
    arguments_.erase(flag, flag + (joined ? 1 : 2));
  }
  return value;
}

std::string CommandFlags::text(Names names, std::string fallback, std::string_view help) {
  const std::string described = fmt::format("{}{}", help, fallback.empty() ? "" : " (" + fallback + ")");
  return optional_text(names, described).value_or(std::move(fallback));
}

std::optional<double> CommandFlags::optional_number(Names names, double least, std::string_view help) {
  const std::optional<std::string> given = optional_text(names, help);
  std::optional<double> value;
  if (given) refusals_.attempt([&] { value = to_number(*names.begin(), *given, least); });
  return value;
}

double CommandFlags::number(Names names, double fallback, double least, std::string_view help) {
  return optional_number(names, least, fmt::format("{} ({})", help, fallback)).value_or(fallback);
}

std::optional<int> CommandFlags::optional_count(Names names, int least, std::string_view help) {
  const std::optional<double> given = optional_number(names, least, help);
  std::optional<int> value;
  if (given) refusals_.attempt([&] { value = to_count(*names.begin(), *given); });
  return value;
}

int CommandFlags::count(Names names, int fallback, int least, std::string_view help) {
  return optional_count(names, least, fmt::format("{} ({})", help, fallback)).value_or(fallback);
}

bool CommandFlags::is_set(std::string_view name, std::string_view help) {
  describe({name}, help);
  const auto flag = find({name});
  if (flag == arguments_.end()) return false;
  if (flag->find('=') != std::string::npos) refusals_.add(fmt::format("--{} takes no value", name));
  arguments_.erase(flag);
  return true;
}

std::vector<std::string> CommandFlags::list(std::string_view name, std::string_view help) {
  describe({name}, help);
  const auto flag = find({name});
  if (flag == arguments_.end()) return {};
  const auto end =
      std::find_if(flag + 1, arguments_.end(), [](const std::string& word) { return word.starts_with('-'); });
  std::vector<std::string> values(flag + 1, end);
  if (const std::size_t equals = flag->find('='); equals != std::string::npos)
    values.push_back(flag->substr(equals + 1));
  arguments_.erase(flag, end);
  return values;
}

Refusals CommandFlags::refusals_with_rest() const {
  Refusals all = refusals_;
  bool may_be_value = false;
  for (const std::string& argument : arguments_) {
    if (may_be_value && !argument.starts_with("--")) continue;
    // These two of vLLM's mean nothing here.
    may_be_value = argument != "--trust-remote-code" && argument != "--disable-tqdm";
    if (may_be_value) all.add(fmt::format("unknown option {}; --help lists them", argument));
  }
  return all;
}

bool CommandFlags::show_help(std::string_view usage) const {
  if (std::ranges::none_of(arguments_, [](const std::string& flag) {
        return flag == "-h" || flag == "--help" || flag.starts_with("--help=");
      }))
    return false;
  fmt::print("Usage: outrider {}\n\n{}", usage, help_);
  return true;
}

}  // namespace outrider
