#include "options/option_index.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace outrider {
namespace {

std::string with_dashes(std::string_view name) {
  std::string dashed(name);
  std::replace(dashed.begin(), dashed.end(), '_', '-');
  return dashed;
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t best = std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == to[i - 1] ? 0 : 1)});
      diagonal = std::exchange(row[i], best);
    }
  }
  return row.back();
}

}  // namespace

OptionIndex::OptionIndex(Configuration& config) : groups_(option_table(config)) {
  for (const OptionGroup& group : groups_) {
    for (const Option& option : group.options) {
      by_name_.emplace(with_dashes(option.name), &option);
      for (const std::string_view alias : option.aliases) by_name_.emplace(with_dashes(alias), &option);
    }
  }
}

OptionIndex::Match OptionIndex::find(std::string_view name) const {
  if (const Option* option = exact(name)) return {option};
  if (with_dashes(name).starts_with("no-")) {
    const Option* option = exact(name.substr(3));
    if (option && option->syntax == Option::Syntax::kSwitch) return {.option = option, .negated = true};
  }
  if (const std::size_t dot = name.find('.'); dot != std::string_view::npos) {
    const Option* option = exact(name.substr(0, dot));
    // The JSON option may go by its short name, and its key still be an option.
    if (const Option* key = option ? exact(fmt::format("{}{}", option->name, name.substr(dot))) : nullptr) return {key};
    if (option && (option->syntax == Option::Syntax::kJson || option->support != Option::Support::kImplemented)) {
      return {.option = option, .key_path = std::string(name.substr(dot + 1))};
    }
  }
  fail_unknown(name);
}

const Option& OptionIndex::declared(std::string_view name) const {
  const Option* option = exact(name);
  if (!option) fail_unknown(name);
  return *option;
}

const Option* OptionIndex::exact(std::string_view name) const {
  const auto found = by_name_.find(with_dashes(name));
  return found == by_name_.end() ? nullptr : found->second;
}

void OptionIndex::fail_unknown(std::string_view name) const {
  const std::string dashed = with_dashes(name);
  std::string_view nearest;
  std::size_t least = dashed.size() / 4 + 3;
  for (const auto& [known, option] : by_name_) {
    const bool shortened = dashed.size() > 3 && known.starts_with(dashed);
    const std::size_t distance = shortened ? 2 : edit_distance(dashed, known);
    if (distance < least && distance < dashed.size()) {
      least = distance;
      nearest = known;
    }
  }
  if (nearest.empty()) fail("unknown option --{}; `outrider serve --help` lists the options", name);
  fail("unknown option --{}; did you mean --{}?", name, nearest);
}

}  // namespace outrider
