#include "grammar/automata/text_automata.h"

#include <algorithm>
#include <array>
#include <map>

#include "grammar/budget.h"

namespace outrider::grammar {
namespace {

class KeywordTrie {
 public:
  struct Node {
    std::array<int, 256> next{};  // At first only its children; 0 is the root, which is no child.
    int fallback = 0;             // The node of its longest proper suffix.
    bool is_trigger = false;
    bool is_excluded = false;
  };

  int insert(std::string_view keyword) {
    int node = 0;
    for (const unsigned char byte : keyword) {
      Budget::check();
      if (nodes[node].next[byte] == 0) {
        nodes[node].next[byte] = static_cast<int>(nodes.size());
        nodes.emplace_back();
      }
      node = nodes[node].next[byte];
    }
    return node;
  }

  // Gives every node a successor for every byte. Breadth first, a node's fallback is complete before it.
  void complete() {
    std::vector<int> order{0};
    for (std::size_t i = 0; i < order.size(); ++i) {
      Node& node = nodes[order[i]];
      const Node& fallback = nodes[node.fallback];
      node.is_excluded |= fallback.is_excluded;
      for (std::size_t byte = 0; byte < node.next.size(); ++byte) {
        const int otherwise = i == 0 ? 0 : fallback.next[byte];
        if (node.next[byte] == 0) {
          node.next[byte] = otherwise;
        } else {
          nodes[node.next[byte]].fallback = otherwise;
          order.push_back(node.next[byte]);
        }
      }
    }
  }

  std::vector<Node> nodes{1};
};

struct SuffixState {
  int length = 0;  // Of the longest run that leads here.
  int link = -1;   // The state of that run's longest suffix that also ends elsewhere.
  std::map<std::string_view, int> next;
};

std::vector<SuffixState> suffix_automaton(const std::vector<std::string>& chunks) {
  std::vector<SuffixState> states(1);
  int whole = 0;
  for (const std::string_view chunk : chunks) {
    Budget::check();
    int suffix = whole;
    whole = static_cast<int>(states.size());
    states.push_back({.length = states[suffix].length + 1, .link = 0});
    while (suffix >= 0 && states[suffix].next.try_emplace(chunk, whole).second) suffix = states[suffix].link;
    if (suffix < 0) continue;
    const int seen = states[suffix].next[chunk];
    states[whole].link = seen;
    if (states[seen].length == states[suffix].length + 1) continue;
    // Only the shorter runs of that state end here too, so they get one of their own.
    const int split = static_cast<int>(states.size());
    states.push_back({states[suffix].length + 1, states[seen].link, states[seen].next});
    states[seen].link = states[whole].link = split;
    for (; suffix >= 0 && states[suffix].next[chunk] == seen; suffix = states[suffix].link)
      states[suffix].next[chunk] = split;
  }
  return states;
}

}  // namespace

FreeText add_free_text(Network& network, int from, const std::vector<std::string>& triggers,
                       const std::vector<std::string>& excluded) {
  KeywordTrie trie;
  std::vector<int> ends;
  ends.reserve(triggers.size());
  for (const std::string& trigger : triggers) ends.push_back(trie.insert(trigger));
  for (const int end : ends) trie.nodes[end].is_trigger = true;
  for (const std::string& text : excluded) {
    const int end = trie.insert(text);
    trie.nodes[end].is_excluded = true;
  }
  trie.complete();

  std::vector<int> states(trie.nodes.size());
  for (int& state : states) state = network.add_state(from);
  FreeText text{.start = network.add_empty(from, states[0])};
  for (const int end : ends) text.after_trigger.push_back(states[end]);
  const auto add_edges = [&](std::size_t node, const std::array<int, 256>& next) {
    for (const int* first = next.begin(); first != next.end();) {
      const int* end = std::find_if(first, next.end(), [&](int target) { return target != *first; });
      if (!trie.nodes[*first].is_excluded) {
        network.add_bytes(states[node], static_cast<int>(first - next.begin()),
                          static_cast<int>(end - next.begin()) - 1, states[*first]);
      }
      first = end;
    }
  };
  for (std::size_t node = 0; node < states.size(); ++node) {
    if (trie.nodes[node].is_trigger || trie.nodes[node].is_excluded) continue;
    text.between.push_back(states[node]);
    add_edges(node, trie.nodes[node].next);
  }
  // A trigger that continues another is reached through it.
  for (const std::string& trigger : triggers) {
    int node = 0;
    for (const unsigned char byte : trigger) {
      const int next = trie.nodes[node].next[byte];
      if (trie.nodes[node].is_trigger && !trie.nodes[next].is_excluded)
        network.add_bytes(states[node], byte, byte, states[next]);
      node = next;
    }
  }
  return text;
}

void add_substrings(Network& network, int from, const std::vector<std::string>& chunks, int to) {
  const std::vector<SuffixState> automaton = suffix_automaton(chunks);
  std::vector<int> states(automaton.size());
  for (int& state : states) state = network.add_state(from);
  network.add_empty(from, states[0]);
  for (std::size_t i = 0; i < states.size(); ++i) {
    network.add_empty(states[i], to);
    for (const auto& [chunk, target] : automaton[i].next) network.add_text(states[i], chunk, states[target]);
  }
}

}  // namespace outrider::grammar
