#pragma once

#include <string>
#include <string_view>

// The option table as text.
namespace outrider {

// One screen: the options that most people need, and the topics.
std::string options_summary();
// For "all", a group's topic, or else the options whose names hold the word. Empty if there are none.
std::string options_help(std::string_view topic);
// The page docs/options.md.
std::string options_page();

}  // namespace outrider
