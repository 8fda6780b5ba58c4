// Thompson's construction and the subset construction, with lookaround.
//
// Each lookaround gets an automaton of its own, which reads the whole text with a mark at the place where it is asked.
// It runs beside the expression from the start of the text. A path that passes the lookaround feeds a copy the mark,
// and keeps that copy as an obligation, until the rest of the text has decided it.
#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <set>

#include "grammar/automata/dfa.h"
#include "grammar/automata/interner.h"

namespace outrider::grammar {
namespace {

constexpr std::size_t kStepsPerNode = 32;

class RegexAutomaton {
 public:
  // The last symbol is the mark, which stands for no character.
  RegexAutomaton(const std::vector<CharSet>& symbols, Effort& effort) : symbols_(symbols), effort_(effort) {
    obligations_.number_of({});
  }

  Dfa matching(const Regex& regex, Match match) {
    const bool searches = match == Match::kAnywhere;
    const int start = add(regex, searches ? rest_ = any_text_before(kEnd) : kEnd);
    return determinized(searches ? any_text_before(start) : start);
  }

 private:
  static constexpr int kEnd = 0;
  static constexpr int kNone = -1;

  // It reads a symbol, asks a lookaround, or does neither.
  struct Node {
    std::vector<int> next;
    const std::vector<bool>* reads = nullptr;
    int asks = kNone;
  };

  struct Lookaround {
    Dfa dfa;
    std::vector<bool> can_hold = can_reach(dfa, true);
    std::vector<bool> can_fail = can_reach(dfa, false);
  };

  using Obligation = std::array<int, 2>;  // A lookaround, and its state.
  using Path = std::pair<int, int>;       // A node, and a list of obligations.

  int mark() const { return static_cast<int>(symbols_.size()) - 1; }

  Dfa deciding(const Regex& lookaround) {
    std::vector<bool> only_mark(symbols_.size());
    only_mark.back() = true;
    rest_ = any_text_before(kEnd);
    const Regex& body = lookaround.parts[0];
    const int start = lookaround.kind == Regex::Kind::kLookahead ? add_node({{add(body, rest_)}, &only_mark})
                                                                 : add(body, add_node({{rest_}, &only_mark}));
    Dfa dfa = determinized(any_text_before(start));
    return lookaround.is_negative ? complement(std::move(dfa)) : dfa;
  }

  int add_node(Node node) {
    effort_.spend(kStepsPerNode);
    nodes_.push_back(std::move(node));
    return static_cast<int>(nodes_.size()) - 1;
  }

  int add_reader(const CharSet& set, int next) {
    const auto [entry, is_new] = members_.try_emplace(set, symbols_.size());
    if (is_new) effort_.spend(symbols_.size());
    for (int symbol = 0; is_new && symbol < mark(); ++symbol)
      entry->second[symbol] = set.contains(symbols_[symbol].ranges()[0].first);
    return add_node({{next}, &entry->second});
  }

  int any_text_before(int next) {
    const int loop = add_node({{next}});
    const int reader = add_reader(CharSet::all(), loop);
    nodes_[loop].next.push_back(reader);
    return loop;
  }

  // Returns the node that matches `regex` and goes on to `next`.
  int add(const Regex& regex, int next) {
    effort_.spend(1);
    switch (regex.kind) {
      case Regex::Kind::kCharacter:
        return add_reader(*regex.characters, next);
      case Regex::Kind::kSequence:
        for (const Regex& part : std::views::reverse(regex.parts)) next = add(part, next);
        return next;
      case Regex::Kind::kChoice: {
        Node fork;
        for (const Regex& part : regex.parts) fork.next.push_back(add(part, next));
        return add_node(std::move(fork));
      }
      case Regex::Kind::kRepeat:
        return add_repeat(regex, next);
      default:
        const auto [entry, is_new] = numbers_.try_emplace(&regex, lookarounds_.size());
        if (is_new) lookarounds_.push_back({RegexAutomaton(symbols_, effort_).deciding(regex)});
        return add_node({.next = {next}, .asks = entry->second});
    }
  }

  int add_repeat(const Regex& repeat, int next) {
    int start = next;
    if (repeat.most == kUnbounded) {
      start = add_node({{next}});
      const int body = add(repeat.parts[0], start);
      nodes_[start].next.push_back(body);
    } else {
      for (int count = repeat.least; count < repeat.most; ++count)
        start = add_node({{add(repeat.parts[0], start), next}});
    }
    for (int count = 0; count < repeat.least; ++count) start = add(repeat.parts[0], start);
    return start;
  }

  // Returns false if the obligation can no longer be met.
  bool oblige(int number, int state, std::vector<Obligation>& list) const {
    if (state == Dfa::kDead || !lookarounds_[number].can_hold[state]) return false;
    if (lookarounds_[number].can_fail[state]) list.push_back({number, state});
    return true;
  }

  int number_of(std::vector<Obligation> list) {
    effort_.spend(kStepsPerNode + list.size());
    std::ranges::sort(list);
    list.erase(std::unique(list.begin(), list.end()), list.end());
    return obligations_.number_of(list);
  }

  int after(int obligations, int symbol) {
    if (obligations == 0 || symbol == mark()) return obligations;
    std::vector<Obligation> list;
    for (const auto& [number, state] : obligations_[obligations]) {
      if (!oblige(number, lookarounds_[number].dfa.next(state, symbol), list)) return kNone;
    }
    return number_of(std::move(list));
  }

  // A state lists the lookarounds' states, and then the paths that read a symbol or end.
  DfaState closed(DfaState state, std::vector<Path> waiting) {
    std::set<Path> seen;
    while (!waiting.empty()) {
      auto [at, obligations] = waiting.back();
      waiting.pop_back();
      effort_.spend(2);
      if (at == rest_ && obligations == 0) return matched_;
      if (!seen.emplace(at, obligations).second || nodes_[at].reads != nullptr) continue;
      if (const int number = nodes_[at].asks; number != kNone) {
        std::vector<Obligation> list = obligations_[obligations];
        if (!oblige(number, lookarounds_[number].dfa.next(state[number], mark()), list)) continue;
        obligations = number_of(std::move(list));
      }
      for (const int next : nodes_[at].next) waiting.emplace_back(next, obligations);
    }
    for (const auto& [at, obligations] : seen) {
      if (at == kEnd || nodes_[at].reads != nullptr) state.insert(state.end(), {at, obligations});
    }
    return state.size() == lookarounds_.size() ? DfaState() : state;
  }

  DfaState step(const DfaState& state, int symbol) {
    if (state == matched_) return state;
    effort_.spend(state.size() / 4);
    std::vector<Path> paths;
    for (std::size_t i = lookarounds_.size(); i < state.size(); i += 2) {
      const Node& node = nodes_[state[i]];
      const int obligations = node.reads != nullptr && (*node.reads)[symbol] ? after(state[i + 1], symbol) : kNone;
      if (obligations != kNone) paths.emplace_back(node.next[0], obligations);
    }
    if (paths.empty()) return {};
    DfaState next(state.begin(), state.begin() + std::ssize(lookarounds_));
    for (std::size_t i = 0; i < next.size() && symbol != mark(); ++i)
      next[i] = lookarounds_[i].dfa.next(next[i], symbol);
    return closed(std::move(next), std::move(paths));
  }

  bool accepts(const DfaState& state) const {
    const auto is_met = [&](const Obligation& one) -> bool { return lookarounds_[one[0]].dfa.accepting[one[1]]; };
    for (std::size_t i = lookarounds_.size(); i + 1 < state.size(); i += 2) {
      if (state[i] == kEnd && std::ranges::all_of(obligations_[state[i + 1]], is_met)) return true;
    }
    return state == matched_;
  }

  Dfa determinized(int start) {
    return explore(
        symbols_, closed(DfaState(lookarounds_.size()), {{start, 0}}),
        [&](const DfaState& state, int symbol) { return step(state, symbol); },
        [&](const DfaState& state) { return accepts(state); }, effort_);
  }

  const std::vector<CharSet>& symbols_;
  Effort& effort_;
  const DfaState matched_{kNone - 1};  // Whatever follows.
  std::vector<Node> nodes_{1};
  int rest_ = kNone;  // The node from which any text is accepted.
  std::map<CharSet, std::vector<bool>> members_;
  std::vector<Lookaround> lookarounds_;
  std::map<const Regex*, int> numbers_;
  Interner<Obligation> obligations_;
};

void collect_sets(const Regex& regex, std::vector<CharSet>& sets) {
  if (regex.characters) sets.push_back(*regex.characters);
  for (const Regex& part : regex.parts) collect_sets(part, sets);
}

}  // namespace

Dfa dfa_of(const Regex& regex, Match match, Effort& effort) {
  std::vector<CharSet> symbols;
  collect_sets(regex, symbols);
  symbols = symbols_for(symbols, effort);
  symbols.emplace_back();
  return RegexAutomaton(symbols, effort).matching(regex, match);
}

}  // namespace outrider::grammar
