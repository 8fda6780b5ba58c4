#include "grammar/automata/network.h"

#include <algorithm>

#include "grammar/budget.h"

namespace outrider::grammar {

int Network::add_rule(int least, int most) {
  Budget::check();
  const auto rule = static_cast<int>(rules.size());
  const auto first = static_cast<int>(states.size());
  states.resize(first + 2, {rule});
  rules.push_back({first, first + 1, least, most});
  return rule;
}

int Network::add_state(int neighbour) {
  Budget::check();
  states.push_back({states[neighbour].rule});
  return static_cast<int>(states.size()) - 1;
}

int Network::add_edge(int from, Edge edge, int to) {
  edge.target = to == kNew ? add_state(from) : to;
  states[from].edges.push_back(edge);
  return edge.target;
}

int Network::add_bytes(int from, int first, int last, int to) {
  return add_edge(from, {Edge::Kind::kBytes, false, static_cast<std::uint8_t>(first), static_cast<std::uint8_t>(last)},
                  to);
}

int Network::add_text(int from, std::string_view text, int to) {
  if (text.empty()) return add_empty(from, to);
  for (std::size_t i = 0; i < text.size(); ++i)
    from = add_bytes(from, text[i], text[i], i + 1 == text.size() ? to : kNew);
  return from;
}

int Network::add_character(int from, const CharSet& set, int to, bool counts) {
  const auto [entry, is_new] = set_numbers.try_emplace(set, sets.size());
  if (is_new) sets.push_back(set);
  return add_edge(from, {.kind = Edge::Kind::kCharacter, .counts = counts, .label = entry->second}, to);
}

int Network::add_call(int from, int rule, int to, bool counts) {
  return add_edge(from, {.kind = Edge::Kind::kCall, .counts = counts, .label = rule}, to);
}

int Network::add_tokens(int from, std::vector<TokenId> tokens, bool is_negated, int to) {
  std::ranges::sort(tokens);
  token_lists.push_back(std::move(tokens));
  const int label = static_cast<int>(token_lists.size()) - 1;
  return add_edge(from, {.kind = is_negated ? Edge::Kind::kOtherToken : Edge::Kind::kToken, .label = label}, to);
}

int Network::add_regex(int from, const Regex& regex, int to) {
  if (to == kNew) to = add_state(from);
  const bool counts = rules[states[from].rule].is_counted();
  if (regex.characters) return add_character(from, *regex.characters, to, counts);
  if (regex.kind == Regex::Kind::kChoice) {
    for (const Regex& option : regex.parts) add_regex(from, option, to);
    return to;
  }
  if (regex.kind == Regex::Kind::kSequence) {
    for (const Regex& part : regex.parts) from = add_regex(from, part);
    return add_empty(from, to);
  }
  const int copies = regex.most == kUnbounded ? std::max(regex.least, 1) : regex.most;
  const bool may_call = !counts && rules[states[from].rule].unit == Unit::kNoBudget;
  if (copies > 1 && may_call)
    return add_call(from, repetition_of(rule_of(regex.parts[0]), regex.least, regex.most), to);
  for (int copy = 0; copy < copies; ++copy) {
    if (copy >= regex.least) add_empty(from, to);
    const int before = add_empty(from);
    from = add_regex(before, regex.parts[0]);
    if (regex.most == kUnbounded && copy + 1 == copies) add_empty(from, before);
  }
  return add_empty(from, to);
}

// A trie.
int Network::rule_of(std::vector<std::string> choices) {
  std::ranges::sort(choices);
  choices.erase(std::unique(choices.begin(), choices.end()), choices.end());
  const int rule = add_rule();
  std::vector<int> path{start(rule)};
  std::string_view previous;
  for (const std::string_view choice : choices) {
    path.resize(1 + (std::ranges::mismatch(choice, previous).in1 - choice.begin()));
    for (const char byte : choice.substr(path.size() - 1)) path.push_back(add_bytes(path.back(), byte, byte));
    add_empty(path.back(), end(rule));
    previous = choice;
  }
  return rule;
}

int Network::rule_of(const Regex& regex, int least, int most) {
  const int rule = add_rule(least, most);
  add_regex(start(rule), regex, end(rule));
  return rule;
}

int Network::rule_of(const Dfa& dfa, int least, int most) {
  const int rule = add_rule(least, most);
  const std::vector<bool> is_live = can_reach(dfa, true);
  std::vector<int> places(dfa.size());
  for (int state = 0; state < dfa.size(); ++state) places[state] = is_live[state] ? add_state(start(rule)) : kNew;
  if (is_live[0]) add_empty(start(rule), places[0]);
  std::map<std::vector<int>, CharSet> unions;
  for (int state = 0; state < dfa.size(); ++state) {
    Budget::check();
    if (dfa.accepting[state]) add_empty(places[state], end(rule));
    std::map<int, std::vector<int>> symbols_to;
    for (int symbol = 0; symbol < dfa.width() && is_live[state]; ++symbol) {
      const int target = dfa.next(state, symbol);
      if (target != Dfa::kDead && is_live[target] && !dfa.symbols[symbol].empty()) symbols_to[target].push_back(symbol);
    }
    for (const auto& [target, symbols] : symbols_to) {
      const auto [entry, is_new] = unions.try_emplace(symbols);
      if (is_new) {
        std::vector<CharSet::Range> ranges;
        for (const int symbol : symbols) std::ranges::copy(dfa.symbols[symbol].ranges(), std::back_inserter(ranges));
        entry->second = CharSet(std::move(ranges));
      }
      add_character(places[state], entry->second, places[target], rules[rule].is_counted());
    }
  }
  return rule;
}

int Network::rule_of(const Network& other, Spelling spelling) {
  const auto first_rule = static_cast<int>(rules.size());
  const auto first_state = static_cast<int>(states.size());
  for (Rule rule : other.rules) {
    rule.start += first_state;
    rule.end += first_state;
    rules.push_back(rule);
  }
  for (const State& state : other.states) states.push_back({state.rule + first_rule, state.opens_distinct});
  const bool escapes = spelling == Spelling::kInJsonString;
  for (int from = first_state; from < std::ssize(states); ++from) {
    Budget::check();
    for (Edge edge : other.states[from - first_state].edges) {
      const int to = edge.target + first_state;
      if (edge.kind == Edge::Kind::kCharacter || edge.kind == Edge::Kind::kJsonCharacter) {
        add_character(from, other.sets[edge.label], to, edge.counts);
        states[from].edges.back().kind = escapes ? Edge::Kind::kJsonCharacter : edge.kind;
      } else if (edge.kind == Edge::Kind::kBytes && escapes && edge.first < 0x80) {
        add_character(from, {edge.first, std::min<char32_t>(edge.last, 0x7F)}, to);
        states[from].edges.back().kind = Edge::Kind::kJsonCharacter;
        if (edge.last >= 0x80) add_bytes(from, 0x80, edge.last, to);
      } else if (edge.kind == Edge::Kind::kToken || edge.kind == Edge::Kind::kOtherToken) {
        add_tokens(from, other.token_lists[edge.label], edge.kind == Edge::Kind::kOtherToken, to);
      } else {
        if (edge.kind == Edge::Kind::kCall) edge.label += first_rule;
        add_edge(from, edge, to);
      }
    }
  }
  return other.root + first_rule;
}

int Network::repetition_of(int rule, int least, int most) {
  const int repetition = add_rule(least, most);
  const bool counts = rules[repetition].is_counted();
  const int loop = add_call(start(repetition), rule, kNew, counts);
  add_call(loop, rule, loop, counts);
  add_empty(loop, end(repetition));
  if (least == 0) add_empty(start(repetition), end(repetition));
  return repetition;
}

Network network_matching(const Regex& regex, Match match) {
  if (const std::optional<Regex> plain = without_lookaround(regex, match)) return network_of(*plain);
  Effort effort;
  return network_of(dfa_of(regex, match, effort));
}

}  // namespace outrider::grammar
