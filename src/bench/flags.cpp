#include "bench/flags.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "base/error.h"
#include "outrider/option_table.h"

namespace outrider::bench {

std::vector<std::string>::iterator Flags::find(Names names) {
  return std::ranges::find_if(arguments_, [&](const std::string& argument) {
    std::string name = argument.substr(0, argument.find('='));
    std::ranges::replace(name, '_', '-');
    return name.starts_with("--") && std::ranges::find(names, name.substr(2)) != names.end();
  });
}

std::string Flags::text(Names names, std::string fallback, std::string_view help) {
  help_ += fmt::format("  --{:<22}{}{}\n", *names.begin(), help, fallback.empty() ? "" : " (" + fallback + ")");
  for (auto flag = find(names); flag != arguments_.end(); flag = find(names)) {
    const std::size_t equals = flag->find('=');
    const bool joined = equals != std::string::npos;
    if (!joined && flag + 1 == arguments_.end()) fail("{} needs a value", *flag);
    fallback = joined ? flag->substr(equals + 1) : flag[1];
    arguments_.erase(flag, flag + (joined ? 1 : 2));
  }
  return fallback;
}

double Flags::number(Names names, double fallback, double least, std::string_view help) {
  const std::string given = text(names, fmt::format("{}", fallback), help);
  char* end = nullptr;
  const double value = std::strtod(given.c_str(), &end);
  if (given.empty() || *end != '\0' || !(value >= least))
    fail("--{} must be a number of at least {}, not '{}'", *names.begin(), least, given);
  return value;
}

int Flags::count(Names names, int fallback, int least, std::string_view help) {
  constexpr double kMost = 1e9;
  const double value = number(names, fallback, least, help);
  if (value != std::floor(value) || value > kMost)
    fail("--{} must be a whole number up to {}, not {}", *names.begin(), kMost, value);
  return static_cast<int>(value);
}

bool Flags::is_set(std::string_view name, std::string_view help) {
  help_ += fmt::format("  --{:<22}{}\n", name, help);
  const auto flag = find({name});
  if (flag == arguments_.end()) return false;
  arguments_.erase(flag);
  return true;
}

std::vector<std::string> Flags::list(std::string_view name, std::string_view help) {
  help_ += fmt::format("  --{:<22}{}\n", name, help);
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

bool Flags::show_help(std::string_view usage) const {
  if (std::ranges::none_of(arguments_, [](const std::string& flag) { return flag == "-h" || flag == "--help"; }))
    return false;
  fmt::print("Usage: outrider bench {}\n\n{}", usage, help_);
  return true;
}

EngineOptions Flags::engine_options(std::vector<std::string> defaults) const {
  const bool model_first = !arguments_.empty() && !arguments_.front().starts_with('-');
  if (model_first) defaults.insert(defaults.begin(), arguments_.front());
  defaults.insert(defaults.end(), arguments_.begin() + (model_first ? 1 : 0), arguments_.end());
  return parse_flags(defaults).engine;
}

void Flags::refuse_the_rest() const {
  for (const std::string& argument : arguments_) {
    // These two of vLLM's mean nothing here.
    if (argument != "--trust-remote-code" && argument != "--disable-tqdm")
      fail("unknown option {}; --help lists them", argument);
  }
}

}  // namespace outrider::bench
