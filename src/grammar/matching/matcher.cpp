#include "grammar/matching/matcher.h"

#include <algorithm>
#include <functional>
#include <set>

#include "text/tokenizer/unicode.h"

namespace outrider::grammar {
namespace {

constexpr std::size_t kMostMatcherBytes = std::size_t{16} << 20;
constexpr std::size_t kBytesPerEntry = 64;
// Beyond this many states at one distance, trying every token is quicker.
constexpr std::size_t kMostPlainStates = 32;

}  // namespace

std::shared_ptr<const Mask> Matcher::mask(State state) {
  if (const auto found = masks_.find(state); found != masks_.end()) return found->second;
  const int longest = tokens_.all.height;
  const State alike = network_.highest_count() > longest ? recognizer_.alike(state, longest) : state;
  const auto found = masks_.find(alike);
  const std::shared_ptr<const Mask> mask = found != masks_.end() ? found->second : make_mask(alike);
  return masks_[state] = masks_[alike] = mask;
}

std::shared_ptr<const Mask> Matcher::make_mask(State state) {
  const std::optional<int> room = room_for_plain_text(state);
  Mask mask = tokens_.plain_up_to[room.value_or(0)];
  add_allowed(room ? tokens_.not_plain : tokens_.all, state, mask);
  for (const Network::Edge* edge : recognizer_.token_edges(state)) add_named(*edge, mask);
  for (const TokenId end : tokens_.end_tokens)
    recognizer_.accepts(state) ? add_token(mask, end) : remove_token(mask, end);
  mask_bytes_ += mask.size() * sizeof(mask[0]);
  return std::make_shared<const Mask>(std::move(mask));
}

std::size_t Matcher::bytes() const {
  return recognizer_.bytes() + mask_bytes_ + (masks_.size() + plain_steps_.size()) * kBytesPerEntry;
}

bool Matcher::is_full() const { return bytes() > kMostMatcherBytes; }

const Matcher::PlainStep& Matcher::plain_step(State state) {
  if (const auto found = plain_steps_.find(state); found != plain_steps_.end()) return found->second;
  bool refuses_some = false;
  std::set<State> targets;
  std::set<std::pair<State, std::size_t>> seen;
  const auto read = [&](const auto& self, State from, int byte, std::size_t more) -> void {
    const State next = recognizer_.next(from, byte);
    refuses_some |= next == Recognizer::kDead;
    if (next == Recognizer::kDead || !seen.emplace(next, more).second) return;
    if (more == 0) targets.insert(next);
    // After these four, UTF-8 has fewer continuations.
    const int first = byte == 0xE0 ? 0xA0 : byte == 0xF0 ? 0x90 : 0x80;
    const int last = byte == 0xED ? 0x9F : byte == 0xF4 ? 0x8F : 0xBF;
    for (int following = first; more > 0 && following <= last; ++following) self(self, next, following, more - 1);
  };
  for (int lead = 0; lead <= 0xF4 && (!refuses_some || targets.empty()); ++lead) {
    if (TokenIndex::is_plain(lead) && (lead < 0x80 || lead >= 0xC2))
      read(read, state, lead, tokenization::character_size(static_cast<char>(lead)) - 1);
  }
  return plain_steps_[state] = {{targets.begin(), targets.end()}, refuses_some};
}

// The number of characters up to which all plain text is allowed, if no longer plain token is.
std::optional<int> Matcher::room_for_plain_text(State state) {
  std::set<State> states{state};
  for (int room = 0; room < TokenIndex::kLongestPlain; ++room) {
    std::set<State> next;
    bool refuses_some = false;
    for (const State one : states) {
      const PlainStep& step = plain_step(one);
      next.insert(step.targets.begin(), step.targets.end());
      refuses_some |= step.refuses_some;
      if ((refuses_some && !next.empty()) || next.size() > kMostPlainStates) return {};
    }
    if (next.empty()) return room;
    states = std::move(next);
  }
  return TokenIndex::kLongestPlain;
}

void Matcher::add_allowed(const TokenTrie& trie, State state, Mask& mask) {
  std::vector<State> path(trie.height + 1, state);
  const TokenTrie::Node* const first = trie.nodes.data();
  for (const TokenTrie::Node *node = first, *end = &trie.nodes.back(); node != end;) {
    const State next = recognizer_.next(path[node->depth], node->byte);
    if (next == Recognizer::kDead) {
      node = first + node->sibling;
      continue;
    }
    path[node->depth + 1] = next;
    for (int i = node->first_token; i < node[1].first_token; ++i) add_token(mask, trie.tokens[i]);
    ++node;
  }
}

void Matcher::add_named(const Network::Edge& edge, Mask& mask) const {
  const std::vector<TokenId>& listed = network_.token_lists()[edge.label];
  if (edge.kind == Network::Edge::Kind::kToken) {
    for (const TokenId token : listed) add_token(mask, token);
    return;
  }
  Mask others = tokens_.with_text;
  for (const TokenId token : listed) remove_token(others, token);
  std::ranges::transform(mask, others, mask.begin(), std::bit_or());
}

}  // namespace outrider::grammar
