#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "grammar/automata/lengths.h"
#include "grammar/automata/network.h"

namespace outrider::grammar {

// A network that is ready for matching. It reads bytes, and has no edge that leads only to dead ends.
class ByteNetwork {
 public:
  explicit ByteNetwork(Network network);

  bool allows_nothing() const { return state(network_.start(network_.root)).edges.empty(); }
  int root() const { return network_.root; }
  const Network::Rule& rule(int number) const { return network_.rules[number]; }
  const Network::State& state(int number) const { return network_.states[number]; }
  const std::vector<std::vector<TokenId>>& token_lists() const { return network_.token_lists; }
  // Null for a rule that counts nothing.
  const Lengths* lengths(int rule) const { return lengths_[rule].get(); }
  // A state's number in its rule's Lengths.
  int place(int state) const { return places_[state]; }
  bool counts_tokens() const { return counts_tokens_; }
  // The highest upper limit of any rule's count.
  int highest_count() const { return highest_count_; }
  bool has_distinct() const { return has_distinct_; }

  // Bytes of one class lead to the same states everywhere.
  int class_of(std::uint8_t byte) const { return classes_[byte]; }
  int classes() const { return classes_.back() + 1; }

  std::size_t bytes() const;

 private:
  void remove_dead_ends();
  bool measure_counted_rules();
  void classify_bytes();

  Network network_;
  std::vector<std::unique_ptr<Lengths>> lengths_;
  std::vector<int> places_;
  std::array<std::uint8_t, 256> classes_{};
  int highest_count_ = 0;
  bool counts_tokens_ = false;
  bool has_distinct_ = false;
};

// Whether the automaton accepts a text of `least` to `most` characters.
bool accepts_any(const Dfa& dfa, int least, int most);

}  // namespace outrider::grammar
