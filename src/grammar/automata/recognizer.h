#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include "grammar/automata/byte_network.h"
#include "grammar/automata/interner.h"

namespace outrider::grammar {

// Earley's algorithm on a network, as a deterministic automaton that is built as far as it is used. An item names the
// callers that wait for it, and not the position where it began. So equal situations are one state wherever in a text
// they arise, and a step that has been taken before is one look in a table.
class Recognizer {
 public:
  using State = int;
  static constexpr State kDead = -1;

  explicit Recognizer(const ByteNetwork& network) : network_(network), classes_(network.classes()) {}

  // These take a live state. From any live state, some text leads to one that accepts.
  State start();
  State next(State state, std::uint8_t byte) {
    const State known = targets_[static_cast<std::size_t>(state) * classes_ + network_.class_of(byte)];
    return known == kUnknown ? find_next(state, byte) : known;
  }
  bool accepts(State state) { return closure(state).accepts; }
  bool opens_distinct(State state) const;

  // For edges that read a token whatever its text.
  std::vector<const Network::Edge*> token_edges(State state);
  // Joins where a token's text has led, which may be kDead, with where such edges lead, and counts the token.
  State finish_token(State before, TokenId token, bool has_text, State after_text);

  // The state of this recognizer that equals another's on the same network.
  State adopt(const Recognizer& other, State state) { return copy_of(other, state, kUnbounded); }
  // One that allows the same texts of up to `bytes` bytes. It forgets the counts that are still far from their limits.
  State alike(State state, int bytes) { return copy_of(*this, state, bytes); }
  std::size_t bytes() const;

 private:
  static constexpr State kUnknown = -2;
  static constexpr int kRoot = -1;
  static constexpr int kHere = -2;

  // A place in a rule. When that ends, it returns to those callers in `frame` that called `callee`, which is another
  // rule if this one was called last in it.
  struct Item {
    int state;
    int count;
    int frame;  // Or kRoot, or kHere for the one that is being made or that holds the item.
    int callee;

    bool operator==(const Item&) const = default;
    std::strong_ordering operator<=>(const Item& other) const {
      return std::tie(state, frame, callee, count) <=> std::tie(other.state, other.frame, other.callee, other.count);
    }
  };

  struct Caller {
    int callee;
    int counts;
    Item resumed;

    auto operator<=>(const Caller&) const = default;
  };

  struct Closure {
    std::vector<Item> readers;
    bool accepts = false;
  };

  class Expansion;

  std::optional<Item> along(Item item, const Network::Edge& edge) const;
  Item charged(Item item, Network::Unit unit) const;
  bool dominates(const Item& item, const Item& other) const;
  int frame_of(std::vector<Caller> callers);
  int part_of(int frame, int callee);
  State state_of(std::vector<Item> items, int utf8);
  State copy_of(const Recognizer& other, State state, int horizon);
  State find_next(State state, std::uint8_t byte);
  const Closure& closure(State state);

  const ByteNetwork& network_;
  int classes_;
  Interner<Item> kernels_;  // A state's items as the last byte left them, and then one whose count is UTF-8's state.
  Interner<Caller> frames_;
  std::map<std::pair<int, int>, int> parts_;
  std::deque<std::optional<Closure>> closures_;
  std::vector<State> targets_;
  std::size_t closure_bytes_ = 0;
};

bool accepts_text(const ByteNetwork& network, std::string_view text);

}  // namespace outrider::grammar
