#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "grammar/automata/char_set.h"
#include "grammar/automata/regex.h"

namespace outrider::grammar {

// Automata can grow exponentially, so building them is counted in steps. Unlike time, that gives the same verdict on
// every machine. One Effort serves a whole form.
class Effort {
 public:
  // Starts on another value's automaton.
  void renew() { left_for_one_ = kForOne; }
  // Throws Error once this automaton, or all together, have taken too much.
  void spend(std::size_t steps);

 private:
  static constexpr std::int64_t kForOne = 20'000'000;

  std::int64_t left_for_one_ = kForOne;
  std::int64_t left_ = 10 * kForOne;
};

// A deterministic automaton over characters, which starts in state 0.
struct Dfa {
  static constexpr int kDead = -1;

  std::vector<CharSet> symbols;  // Each character is in one of them. A symbol may have none.
  std::vector<int> targets;      // A row for each state, with an entry for each symbol.
  std::vector<bool> accepting;

  int size() const { return static_cast<int>(accepting.size()); }
  int width() const { return static_cast<int>(symbols.size()); }
  int next(int state, int symbol) const { return state == kDead ? kDead : targets[state * width() + symbol]; }
};

// The coarsest symbols of which each set is a union.
std::vector<CharSet> symbols_for(const std::vector<CharSet>& sets, Effort& effort);

// Numbers the states that `step` reaches from `start`. An empty state is dead.
using DfaState = std::vector<int>;
Dfa explore(std::vector<CharSet> symbols, const DfaState& start,
            const std::function<DfaState(const DfaState&, int symbol)>& step,
            const std::function<bool(const DfaState&)>& accepts, Effort& effort);

// For each state, whether some text leads from it to one that accepts, or else to one that does not.
std::vector<bool> can_reach(const Dfa& dfa, bool accepting);

Dfa dfa_of(const Regex& regex, Match match, Effort& effort);
Dfa dfa_of(const std::vector<std::string>& texts, Effort& effort);
Dfa intersection(const Dfa& a, const Dfa& b, Effort& effort);
Dfa complement(Dfa dfa);

}  // namespace outrider::grammar
