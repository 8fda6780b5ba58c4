#pragma once

#include <string>
#include <vector>

#include "grammar/automata/network.h"

// Automata over bytes that are made from given strings. Both take time in proportion to those strings' length.
namespace outrider::grammar {

struct FreeText {
  int start;
  std::vector<int> between;        // The states in which no trigger has just ended.
  std::vector<int> after_trigger;  // One for each trigger.
};

// Any text without the excluded strings, up to the first trigger. This is Aho and Corasick's automaton.
FreeText add_free_text(Network& network, int from, const std::vector<std::string>& triggers,
                       const std::vector<std::string>& excluded = {});

// Any run of neighbouring chunks, the empty one too. This is their suffix automaton.
void add_substrings(Network& network, int from, const std::vector<std::string>& chunks, int to);

}  // namespace outrider::grammar
