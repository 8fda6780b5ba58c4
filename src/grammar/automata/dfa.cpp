#include "grammar/automata/dfa.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "grammar/automata/interner.h"
#include "grammar/budget.h"
#include "text/tokenizer/unicode.h"

namespace outrider::grammar {
namespace {

// What a transition costs, beside the size of its target.
constexpr std::size_t kStepsPerTransition = 8;

// For each of the finer symbols, the one that it is part of.
std::vector<int> coarser_symbols(const std::vector<CharSet>& fine, const std::vector<CharSet>& coarse, Effort& effort) {
  std::vector<int> found;
  for (const CharSet& symbol : fine) {
    effort.spend(coarse.size());
    const auto holds = [&](const CharSet& other) { return other.contains(symbol.ranges()[0].first); };
    found.push_back(static_cast<int>(std::ranges::find_if(coarse, holds) - coarse.begin()));
  }
  return found;
}

}  // namespace

void Effort::spend(std::size_t steps) {
  Budget::check();
  left_ -= static_cast<std::int64_t>(steps);
  left_for_one_ -= static_cast<std::int64_t>(steps);
  if (left_ < 0 || left_for_one_ < 0) fail("its automaton is too large; use smaller counts, and less lookaround");
}

std::vector<CharSet> symbols_for(const std::vector<CharSet>& sets, Effort& effort) {
  const std::set<CharSet> distinct(sets.begin(), sets.end());
  std::map<char32_t, int> symbol_from{{0, 0}, {0xD800, 0}, {0xE000, 0}, {CharSet::kLast + 1, 0}};
  for (const CharSet& set : distinct) {
    for (const auto& [first, last] : set.ranges()) symbol_from.insert({{first, 0}, {last + 1, 0}});
  }
  int count = 1;
  for (const CharSet& set : distinct) {
    std::map<int, int> split;
    for (const auto& [first, last] : set.ranges()) {
      for (auto piece = symbol_from.find(first); piece->first <= last; ++piece) {
        effort.spend(1);
        piece->second = split.try_emplace(piece->second, count++).first->second;
      }
    }
  }
  std::map<int, std::vector<CharSet::Range>> members;
  for (auto piece = symbol_from.begin(); piece->first <= CharSet::kLast; ++piece) {
    if (CharSet::all().contains(piece->first))
      members[piece->second].emplace_back(piece->first, std::next(piece)->first - 1);
  }
  std::vector<CharSet> symbols;
  for (auto& [number, ranges] : members) symbols.emplace_back(std::move(ranges));
  return symbols;
}

Dfa explore(std::vector<CharSet> symbols, const DfaState& start,
            const std::function<DfaState(const DfaState&, int)>& step,
            const std::function<bool(const DfaState&)>& accepts, Effort& effort) {
  Dfa dfa{.symbols = std::move(symbols)};
  Interner<int> states;
  states.number_of(start);
  for (int state = 0; state < states.size(); ++state) {
    dfa.accepting.push_back(!states[state].empty() && accepts(states[state]));
    for (int symbol = 0; symbol < dfa.width(); ++symbol) {
      const DfaState target = states[state].empty() ? DfaState() : step(states[state], symbol);
      effort.spend(target.empty() ? 1 : kStepsPerTransition + target.size());
      dfa.targets.push_back(target.empty() ? Dfa::kDead : states.number_of(target));
    }
  }
  return dfa;
}

std::vector<bool> can_reach(const Dfa& dfa, bool accepting) {
  std::vector<std::vector<int>> sources(dfa.size());
  std::vector<int> waiting;
  for (int state = 0; state < dfa.size(); ++state) {
    bool can_die = false;
    for (int symbol = 0; symbol < dfa.width(); ++symbol) {
      if (dfa.symbols[symbol].empty()) continue;
      const int target = dfa.next(state, symbol);
      can_die |= target == Dfa::kDead;
      if (target != Dfa::kDead && (sources[target].empty() || sources[target].back() != state))
        sources[target].push_back(state);
    }
    if (dfa.accepting[state] == accepting || (can_die && !accepting)) waiting.push_back(state);
  }
  std::vector<bool> reaches(dfa.size());
  while (!waiting.empty()) {
    const int state = waiting.back();
    waiting.pop_back();
    if (reaches[state]) continue;
    reaches[state] = true;
    waiting.insert(waiting.end(), sources[state].begin(), sources[state].end());
  }
  return reaches;
}

Dfa dfa_of(const std::vector<std::string>& texts, Effort& effort) {
  std::set<char32_t> letters;
  for (std::string_view text : texts) {
    while (!text.empty()) letters.insert(tokenization::take_character(text));
  }
  const std::u32string sorted(letters.begin(), letters.end());
  Dfa trie;
  for (const char32_t letter : sorted) trie.symbols.emplace_back(letter, letter);
  trie.symbols.push_back(~CharSet::of(sorted));
  const auto add_state = [&] {
    effort.spend(trie.width());
    trie.targets.resize(trie.targets.size() + trie.width(), Dfa::kDead);
    trie.accepting.push_back(false);
    return trie.size() - 1;
  };
  add_state();
  for (std::string_view text : texts) {
    int state = 0;
    while (!text.empty()) {
      const auto symbol = std::ranges::lower_bound(sorted, tokenization::take_character(text)) - sorted.begin();
      const std::size_t entry = static_cast<std::size_t>(state) * trie.width() + symbol;
      state = trie.targets[entry] == Dfa::kDead ? add_state() : trie.targets[entry];
      trie.targets[entry] = state;
    }
    trie.accepting[state] = true;
  }
  return trie;
}

Dfa intersection(const Dfa& a, const Dfa& b, Effort& effort) {
  std::vector<CharSet> symbols = a.symbols;
  symbols.insert(symbols.end(), b.symbols.begin(), b.symbols.end());
  symbols = symbols_for(symbols, effort);
  const std::vector<int> in_a = coarser_symbols(symbols, a.symbols, effort);
  const std::vector<int> in_b = coarser_symbols(symbols, b.symbols, effort);
  const auto step = [&](const DfaState& pair, int symbol) {
    const int first = a.next(pair[0], in_a[symbol]);
    const int second = b.next(pair[1], in_b[symbol]);
    return first == Dfa::kDead || second == Dfa::kDead ? DfaState() : DfaState{first, second};
  };
  const auto accepts = [&](const DfaState& pair) { return a.accepting[pair[0]] && b.accepting[pair[1]]; };
  return explore(symbols, {0, 0}, step, accepts, effort);
}

Dfa complement(Dfa dfa) {
  dfa.targets.resize(dfa.targets.size() + dfa.width(), Dfa::kDead);
  std::ranges::replace(dfa.targets, Dfa::kDead, dfa.size());
  dfa.accepting.push_back(false);
  dfa.accepting.flip();
  return dfa;
}

}  // namespace outrider::grammar
