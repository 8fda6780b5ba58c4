#include "grammar/string_pattern.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace outrider::grammar {
namespace {

// What a JSON string cannot hold as it is.
constexpr std::string_view kSpecial = R"(\u0000-\u001f\\")";

// Characters, escapes and classes.
std::vector<std::string_view> split(std::string_view pattern) {
  std::vector<std::string_view> atoms;
  while (!pattern.empty()) {
    const auto step = [&](std::size_t at) { return at + (pattern[at] == '\\' ? 2 : 1); };
    std::size_t end = step(0);
    if (pattern[0] == '[') {
      while (end < pattern.size() && pattern[end] != ']') end = step(end);
      ++end;
    }
    atoms.push_back(pattern.substr(0, end));
    pattern.remove_prefix(atoms.back().size());
  }
  return atoms;
}

bool is_regular(std::string_view pattern) {
  for (std::size_t i = 0; i + 1 < pattern.size(); ++i) {
    const std::string_view rest = pattern.substr(i);
    if (rest.starts_with("(?") && !rest.starts_with("(?:")) return false;
    if (rest[0] == '\\' && std::string_view("AbBpPkzZ123456789").find(pattern[++i]) != std::string_view::npos)
      return false;
  }
  return true;
}

std::string all_but(std::string_view members) {
  return fmt::format("[^{}{}{}]", kSpecial, members.starts_with('-') ? "\\" : "", members);
}

// Dialects disagree on what else is a space.
std::string with_plain_spaces(std::string_view atom) {
  std::string text(atom);
  for (std::size_t i = 0; i + 1 < text.size(); ++i) {
    if (text[i] == '\\' && text[++i] == 's') text.replace(i, 1, "u0020");
  }
  return text;
}

std::string spell(std::string_view atom) {
  constexpr std::pair<std::string_view, std::string_view> kEscapes[] = {{"\"", "\""}, {"\\\"", "\""}, {"\\\\", "\\\\"},
                                                                        {"\t", "t"},  {"\\t", "t"},   {"\n", "n"},
                                                                        {"\\n", "n"}, {"\r", "r"},    {"\\r", "r"}};
  for (const auto& [plain, letter] : kEscapes) {
    if (atom == plain) return fmt::format(R"((\\{}))", letter);
  }
  if (atom == ".") return all_but("");
  if (atom == "\\D") return all_but("0-9");
  if (atom == "\\W") return all_but("0-9A-Za-z_\\u0080-\\uffff");
  if (atom == "\\S") return all_but("\\s");
  return atom.starts_with("[^") ? all_but(atom.substr(2, atom.size() - 3)) : with_plain_spaces(atom);
}

}  // namespace

std::optional<StringPattern> spell_pattern(std::string_view pattern, int shortest, int longest) {
  if (!is_regular(pattern)) return {};
  std::vector<std::string_view> atoms = split(pattern);
  // XGrammar matches the whole string. That is what a pattern without anchors usually intends, but one with a single
  // anchor asks only for a prefix or a suffix.
  if (!atoms.empty() && std::ranges::find(atoms, "|") == atoms.end()) {
    const bool begins = atoms.front() == "^";
    const bool ends = atoms.back() == "$";
    if (ends) atoms.pop_back();
    if (begins) atoms.erase(atoms.begin());
    if (begins != ends) atoms.insert(begins ? atoms.end() : atoms.begin(), {".", "*"});
  }
  if (atoms.size() == 2 && (atoms[1] == "+" || atoms[1] == "*") && longest != 0) {
    const int least = std::max(shortest, atoms[1] == "+" ? 1 : 0);
    return StringPattern{fmt::format("{}{{{},{}}}", spell(atoms[0]), least, longest < 0 ? "" : std::to_string(longest)),
                         true};
  }
  StringPattern spelled{atoms.empty() ? "^$" : ""};
  for (const std::string_view atom : atoms) spelled.text += spell(atom);
  return spelled;
}

}  // namespace outrider::grammar
