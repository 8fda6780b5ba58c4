#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/automata/char_set.h"
#include "grammar/automata/dfa.h"
#include "grammar/automata/regex.h"
#include "outrider/token.h"

namespace outrider::grammar {

// How a text's characters appear in the reply.
enum class Spelling : std::uint8_t { kPlain, kInJsonString };

// A recursive transition network, which is what every form becomes: a rule is an automaton whose edges may call rules.
struct Network {
  struct Edge {
    enum class Kind : std::uint8_t { kEmpty, kBytes, kCall, kCharacter, kJsonCharacter, kToken, kOtherToken };

    Kind kind = Kind::kEmpty;
    bool counts = false;  // Towards the rule's `least` and `most`.
    std::uint8_t first = 0;
    std::uint8_t last = 0;
    int label = 0;  // A rule, one of `sets`, or one of `token_lists`.
    int target = 0;
  };

  struct State {
    int rule;
    bool opens_distinct = false;  // It follows the bracket of a JSON list whose items, or object whose keys, differ.
    std::vector<Edge> edges;
  };

  // A rule with a budget ends at the first chance once that is spent, so a lazy one has a budget of 0. It calls no
  // rule.
  enum class Unit : std::uint8_t { kNoBudget, kCharacters, kTokens };

  struct Rule {
    int start;
    int end;  // No edge leaves it.
    int least = 0;
    int most = kUnbounded;
    Unit unit = Unit::kNoBudget;
    int budget = 0;
    bool needs_utf8 = true;  // Otherwise its edges may read any bytes.

    bool is_counted() const { return least > 0 || most != kUnbounded; }
  };

  int add_rule(int least = 0, int most = kUnbounded);
  // In the same rule as `neighbour`.
  int add_state(int neighbour);
  int start(int rule) const { return rules[rule].start; }
  int end(int rule) const { return rules[rule].end; }

  // These join two states of a rule, and return the second, which is a new one unless it is given. None adds an edge
  // into `from` or out of `to`.
  static constexpr int kNew = -1;
  int add_edge(int from, Edge edge, int to = kNew);
  int add_empty(int from, int to = kNew) { return add_edge(from, {}, to); }
  int add_bytes(int from, int first, int last, int to = kNew);
  int add_text(int from, std::string_view text, int to = kNew);
  int add_character(int from, const CharSet& set, int to = kNew, bool counts = false);
  int add_call(int from, int rule, int to = kNew, bool counts = false);
  int add_tokens(int from, std::vector<TokenId> tokens, bool is_negated, int to = kNew);
  // It must have no lookaround.
  int add_regex(int from, const Regex& regex, int to = kNew);

  // These return a new rule.
  int rule_of(std::vector<std::string> choices);
  // With limits on its characters, the expression's own counts are spelled out.
  int rule_of(const Regex& regex, int least = 0, int most = kUnbounded);
  int rule_of(const Dfa& dfa, int least = 0, int most = kUnbounded);
  int rule_of(const Network& other, Spelling spelling);
  int repetition_of(int rule, int least, int most);

  int root = 0;
  std::vector<Rule> rules;
  std::vector<State> states;
  std::vector<CharSet> sets;
  std::map<CharSet, int> set_numbers;
  std::vector<std::vector<TokenId>> token_lists;  // Each is sorted.
};

// The network whose root is the rule of these arguments.
template <typename... Arguments>
Network network_of(const Arguments&... arguments) {
  Network network;
  network.root = network.rule_of(arguments...);
  return network;
}

// For the texts that an expression matches, which may have lookaround.
Network network_matching(const Regex& regex, Match match = Match::kWhole);

}  // namespace outrider::grammar
