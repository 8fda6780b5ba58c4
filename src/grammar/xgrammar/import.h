#pragma once

#include <string>
#include <vector>

#include "grammar/automata/network.h"
#include "grammar/xgrammar/parsed_grammar.h"

// XGrammar parses EBNF, Lark and structural tags. Its rules then become ours, because its matcher cannot intersect a
// pattern with a length, slows down on counted classes, and takes superlinear time to compile an enum.
namespace outrider::grammar {

// The text that stands for one of the `insertions` in what is given to XGrammar.
std::string placeholder(std::size_t index);

// An insertion whose placeholder is alone between two quotes is spelled as a JSON string's characters.
Network import_rules(const ParsedGrammar& rules, const std::vector<Network>& insertions = {});

}  // namespace outrider::grammar
