#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "grammar/automata/recognizer.h"
#include "grammar/matching/token_index.h"

namespace outrider::grammar {

// Which tokens a network allows in each state. It only remembers what it has worked out, so all replies with one
// grammar can share it without showing in each other's masks.
class Matcher {
 public:
  using State = Recognizer::State;

  Matcher(const ByteNetwork& network, const TokenIndex& tokens)
      : network_(network), tokens_(tokens), recognizer_(network) {}

  Recognizer& recognizer() { return recognizer_; }
  std::shared_ptr<const Mask> mask(State state);
  std::size_t bytes() const;
  // Whether it remembers so much that a new one should take its place.
  bool is_full() const;

 private:
  // Where the plain characters lead from a state.
  struct PlainStep {
    std::vector<State> targets;
    bool refuses_some = false;
  };

  std::shared_ptr<const Mask> make_mask(State state);
  const PlainStep& plain_step(State state);
  std::optional<int> room_for_plain_text(State state);
  void add_allowed(const TokenTrie& trie, State state, Mask& mask);
  void add_named(const Network::Edge& edge, Mask& mask) const;

  const ByteNetwork& network_;
  const TokenIndex& tokens_;
  Recognizer recognizer_;
  std::unordered_map<State, PlainStep> plain_steps_;
  std::unordered_map<State, std::shared_ptr<const Mask>> masks_;
  std::size_t mask_bytes_ = 0;
};

}  // namespace outrider::grammar
