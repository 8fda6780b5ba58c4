#include "grammar/automata/byte_network.h"

#include <algorithm>

#include "grammar/automata/spelling.h"
#include "grammar/budget.h"

namespace outrider::grammar {

ByteNetwork::ByteNetwork(Network network) : network_(std::move(network)) {
  spell_characters(network_);
  do {
    remove_dead_ends();
  } while (!measure_counted_rules());
  classify_bytes();
  for (const Network::Rule& rule : network_.rules)
    highest_count_ = std::max(highest_count_, rule.most == kUnbounded ? 0 : rule.most);
  counts_tokens_ = std::ranges::count(network_.rules, Network::Unit::kTokens, &Network::Rule::unit) > 0;
  has_distinct_ = std::ranges::any_of(network_.states, &Network::State::opens_distinct);
}

void ByteNetwork::remove_dead_ends() {
  // An edge is live once its target and the rule that it calls are, so it is looked at when either becomes so.
  std::vector<std::vector<std::pair<int, const Network::Edge*>>> dependents(network_.states.size());
  const auto callee_start = [&](const Network::Edge& edge) {
    return edge.kind == Network::Edge::Kind::kCall ? network_.start(edge.label) : edge.target;
  };
  for (int from = 0; from < std::ssize(network_.states); ++from) {
    Budget::check();
    for (const Network::Edge& edge : state(from).edges) {
      dependents[edge.target].emplace_back(from, &edge);
      if (callee_start(edge) != edge.target) dependents[callee_start(edge)].emplace_back(from, &edge);
    }
  }
  std::vector<bool> is_live(network_.states.size());
  const auto is_dead = [&](const Network::Edge& edge) { return !is_live[edge.target] || !is_live[callee_start(edge)]; };
  std::vector<int> waiting;
  for (const Network::Rule& rule : network_.rules) waiting.push_back(rule.end);
  while (!waiting.empty()) {
    const int next = waiting.back();
    waiting.pop_back();
    if (is_live[next]) continue;
    is_live[next] = true;
    for (const auto& [from, edge] : dependents[next]) {
      if (!is_dead(*edge)) waiting.push_back(from);
    }
  }
  for (Network::State& state : network_.states) std::erase_if(state.edges, is_dead);
}

// Returns false if it had to empty a rule whose counts cannot be met.
bool ByteNetwork::measure_counted_rules() {
  std::vector<int> sizes(network_.rules.size());
  places_.clear();
  for (const Network::State& state : network_.states) places_.push_back(sizes[state.rule]++);
  std::vector<std::vector<Lengths::Step>> steps(network_.rules.size());
  for (int from = 0; from < std::ssize(network_.states); ++from) {
    if (!rule(state(from).rule).is_counted()) continue;
    for (const Network::Edge& edge : state(from).edges)
      steps[state(from).rule].push_back({places_[from], places_[edge.target], edge.counts});
  }
  bool are_met = true;
  lengths_.resize(network_.rules.size());
  for (int number = 0; number < std::ssize(network_.rules); ++number) {
    const Network::Rule& counted = rule(number);
    if (!counted.is_counted() || state(counted.start).edges.empty()) continue;
    lengths_[number] =
        std::make_unique<Lengths>(sizes[number], steps[number], places_[counted.end], counted.least, counted.most);
    if (lengths_[number]->can_end(places_[counted.start], 0)) continue;
    network_.states[counted.start].edges.clear();
    are_met = false;
  }
  return are_met;
}

void ByteNetwork::classify_bytes() {
  std::array<bool, 257> begins{};
  // What UTF-8 itself tells apart.
  for (const int byte : {0x80, 0x90, 0xA0, 0xC0, 0xC2, 0xE0, 0xE1, 0xED, 0xEE, 0xF0, 0xF1, 0xF4, 0xF5})
    begins[byte] = true;
  for (const Network::State& state : network_.states) {
    for (const Network::Edge& edge : state.edges) {
      if (edge.kind == Network::Edge::Kind::kBytes) begins[edge.first] = begins[edge.last + 1] = true;
    }
  }
  for (int byte = 1; byte < 256; ++byte) classes_[byte] = classes_[byte - 1] + begins[byte];
}

std::size_t ByteNetwork::bytes() const {
  std::size_t total = 0;
  for (const Network::State& state : network_.states)
    total += 2 * sizeof(state) + state.edges.capacity() * sizeof(Network::Edge);
  for (const auto& lengths : lengths_) total += sizeof(Network::Rule) + (lengths ? lengths->bytes() : 0);
  for (const auto& tokens : network_.token_lists) total += tokens.size() * sizeof(TokenId);
  return total;
}

bool accepts_any(const Dfa& dfa, int least, int most) {
  std::vector<Lengths::Step> steps;
  for (int state = 0; state < dfa.size(); ++state) {
    if (dfa.accepting[state]) steps.push_back({state, dfa.size(), false});
    for (int symbol = 0; symbol < dfa.width(); ++symbol) {
      const int target = dfa.next(state, symbol);
      const bool is_repeated = !steps.empty() && steps.back().from == state && steps.back().to == target;
      if (target != Dfa::kDead && !is_repeated && !dfa.symbols[symbol].empty()) steps.push_back({state, target, true});
    }
  }
  return least <= most && Lengths(dfa.size() + 1, steps, dfa.size(), least, most).can_end(0, 0);
}

}  // namespace outrider::grammar
