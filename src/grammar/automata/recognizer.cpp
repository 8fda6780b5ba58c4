#include "grammar/automata/recognizer.h"

#include <algorithm>
#include <map>
#include <set>

#include "grammar/budget.h"

namespace outrider::grammar {
namespace {

using EdgeKind = Network::Edge::Kind;

// UTF-8's state is the number of bytes that the character still needs, and above that the range of the next one.
constexpr int kBrokenUtf8 = -1;

int utf8_after(int state, int byte) {
  const auto awaiting = [](int bytes, int first, int last) { return bytes | first << 8 | last << 16; };
  if (state != 0) {
    if (byte < (state >> 8 & 0xFF) || byte > state >> 16) return kBrokenUtf8;
    return (state & 0xFF) == 1 ? 0 : awaiting((state & 0xFF) - 1, 0x80, 0xBF);
  }
  if (byte < 0x80) return 0;
  if (byte < 0xC2 || byte > 0xF4) return kBrokenUtf8;
  if (byte < 0xE0) return awaiting(1, 0x80, 0xBF);
  if (byte < 0xF0) return awaiting(2, byte == 0xE0 ? 0xA0 : 0x80, byte == 0xED ? 0x9F : 0xBF);
  return awaiting(3, byte == 0xF0 ? 0x90 : 0x80, byte == 0xF4 ? 0x8F : 0xBF);
}

constexpr std::size_t kBytesPerPart = 64;
// Cutting a part for each rule of a long chain would be quadratic, so they share the whole frame.
constexpr std::size_t kMostRulesInPart = 32;

}  // namespace

// Follows a kernel through all that reads nothing: empty edges, calls and returns.
class Recognizer::Expansion {
 public:
  Expansion(Recognizer& owner, bool is_between_characters)
      : owner_(owner), network_(owner.network_), is_between_characters_(is_between_characters) {}

  Closure run(std::vector<Item> kernel) {
    waiting_ = std::move(kernel);
    while (!waiting_.empty()) {
      Budget::check();
      const Item item = waiting_.back();
      waiting_.pop_back();
      if (seen_.insert(item).second) visit(item);
    }
    std::vector<Caller> frame;
    for (const auto& [callee, caller] : callers_) frame.push_back(caller);
    const int number = owner_.frame_of(std::move(frame));
    std::erase_if(closure_.readers, [&](Item item) {
      item.state = network_.rule(network_.state(item.state).rule).end;
      return spent_.contains(item);
    });
    for (Item& item : closure_.readers) {
      if (item.frame == kHere) item.frame = owner_.part_of(number, item.callee);
    }
    return std::move(closure_);
  }

 private:
  void visit(const Item& item) {
    const Network::State& state = network_.state(item.state);
    if (item.state == network_.rule(state.rule).end) return finish(item, network_.rule(state.rule));
    bool reads = false;
    for (const Network::Edge& edge : state.edges) {
      if (edge.kind != EdgeKind::kEmpty && edge.kind != EdgeKind::kCall) {
        reads = true;
      } else if (const std::optional<Item> next = owner_.along(item, edge)) {
        edge.kind == EdgeKind::kEmpty ? waiting_.push_back(*next) : call(edge, *next);
      }
    }
    if (reads) closure_.readers.push_back(item);
  }

  void call(const Network::Edge& edge, const Item& resumed) {
    const Network::Rule& callee = network_.rule(edge.label);
    // A call that comes last needs no frame, so right recursion costs nothing.
    if (edge.target == network_.rule(network_.state(edge.target).rule).end && callee.unit == Network::Unit::kNoBudget)
      return waiting_.push_back({callee.start, 0, resumed.frame, resumed.callee});
    const Caller caller{edge.label, edge.counts, resumed};
    callers_.emplace(edge.label, caller);
    waiting_.push_back({callee.start, 0, kHere, edge.label});
    if (ended_empty_.contains(edge.label)) resume_after_nothing(caller);
  }

  void finish(const Item& item, const Network::Rule& rule) {
    if (!is_between_characters_) return;
    if (rule.unit != Network::Unit::kNoBudget && item.count >= rule.budget) spent_.insert(item);
    if (item.frame == kRoot) {
      closure_.accepts = true;
    } else if (item.frame != kHere) {
      for (Caller caller : std::ranges::equal_range(owner_.frames_[item.frame], item.callee, {}, &Caller::callee)) {
        if (caller.resumed.frame == kHere) caller.resumed.frame = owner_.part_of(item.frame, caller.resumed.callee);
        waiting_.push_back(caller.resumed);
      }
    } else if (ended_empty_.insert(item.callee).second) {
      for (auto [entry, end] = callers_.equal_range(item.callee); entry != end; ++entry)
        resume_after_nothing(entry->second);
    }
  }

  // Only a repetition counts what can be empty. That fills its least count at once, and uses up no more.
  void resume_after_nothing(Caller caller) {
    Item& item = caller.resumed;
    if (caller.counts != 0) item.count = std::max(item.count - 1, network_.rule(network_.state(item.state).rule).least);
    waiting_.push_back(item);
  }

  Recognizer& owner_;
  const ByteNetwork& network_;
  bool is_between_characters_;
  std::vector<Item> waiting_;
  std::set<Item> seen_;
  std::set<Item> spent_;
  std::multimap<int, Caller> callers_;
  std::set<int> ended_empty_;
  Closure closure_;
};

Recognizer::State Recognizer::start() {
  return state_of({{network_.rule(network_.root()).start, 0, kRoot, network_.root()}}, 0);
}

std::optional<Recognizer::Item> Recognizer::along(Item item, const Network::Edge& edge) const {
  item.state = edge.target;
  const Lengths* lengths = network_.lengths(network_.state(edge.target).rule);
  if (lengths == nullptr) return item;
  if (edge.counts) item.count = lengths->after(item.count);
  if (!lengths->can_end(network_.place(edge.target), item.count)) return {};
  return item;
}

Recognizer::Item Recognizer::charged(Item item, Network::Unit unit) const {
  const Network::Rule& rule = network_.rule(network_.state(item.state).rule);
  if (rule.unit == unit && item.count < rule.budget) ++item.count;
  return item;
}

// Once a count has reached its least, a lower one allows all that a higher one does. Keeping only that one stops nested
// counts, such as (\w+ ?){1,50}, from multiplying the items.
bool Recognizer::dominates(const Item& item, const Item& other) const {
  if (item.state != other.state || item.frame != other.frame || item.callee != other.callee) return false;
  const Network::Rule& rule = network_.rule(network_.state(item.state).rule);
  return item.count == other.count || (rule.is_counted() && rule.least <= item.count && item.count < other.count);
}

int Recognizer::frame_of(std::vector<Caller> callers) {
  std::ranges::sort(callers);
  std::vector<Caller> kept;
  for (const Caller& caller : callers) {
    if (kept.empty() || kept.back().callee != caller.callee || !dominates(kept.back().resumed, caller.resumed))
      kept.push_back(caller);
  }
  return frames_.number_of(kept);
}

// The callers to which a rule can come to return. The others would only make equal situations look different.
int Recognizer::part_of(int frame, int callee) {
  if (const auto found = parts_.find({frame, callee}); found != parts_.end()) return found->second;
  Budget::check();
  std::vector<Caller> part;
  std::set<int> seen{callee};
  for (std::vector<int> waiting{callee}; !waiting.empty();) {
    if (seen.size() > kMostRulesInPart) return parts_[{frame, callee}] = frame;
    const int rule = waiting.back();
    waiting.pop_back();
    for (const Caller& caller : std::ranges::equal_range(frames_[frame], rule, {}, &Caller::callee)) {
      part.push_back(caller);
      if (caller.resumed.frame == kHere && seen.insert(caller.resumed.callee).second)
        waiting.push_back(caller.resumed.callee);
    }
  }
  const int number = frame_of(std::move(part));
  return parts_[{frame, callee}] = number;
}

Recognizer::State Recognizer::state_of(std::vector<Item> items, int utf8) {
  if (items.empty()) return kDead;
  std::ranges::sort(items);
  std::vector<Item> kernel;
  for (const Item& item : items) {
    if (kernel.empty() || !dominates(kernel.back(), item)) kernel.push_back(item);
  }
  kernel.push_back({kDead, utf8, kRoot, 0});
  const State state = kernels_.number_of(kernel);
  closures_.resize(kernels_.size());
  targets_.resize(closures_.size() * classes_, kUnknown);
  return state;
}

const Recognizer::Closure& Recognizer::closure(State state) {
  std::optional<Closure>& known = closures_[state];
  if (!known) {
    const std::vector<Item>& kernel = kernels_[state];
    known = Expansion(*this, kernel.back().count == 0).run({kernel.begin(), kernel.end() - 1});
    closure_bytes_ += sizeof(known) + known->readers.capacity() * sizeof(Item);
  }
  return *known;
}

Recognizer::State Recognizer::find_next(State state, std::uint8_t byte) {
  Budget::check();
  const int utf8 = utf8_after(kernels_[state].back().count, byte);
  std::vector<Item> items;
  bool needs_utf8 = false;
  for (const Item& item : closure(state).readers) {
    const Network::State& from = network_.state(item.state);
    const bool is_strict = network_.rule(from.rule).needs_utf8;
    if (is_strict && utf8 == kBrokenUtf8) continue;
    for (const Network::Edge& edge : from.edges) {
      if (edge.kind != EdgeKind::kBytes || byte < edge.first || byte > edge.last) continue;
      if (const std::optional<Item> next = along(item, edge)) {
        items.push_back(utf8 == 0 ? charged(*next, Network::Unit::kCharacters) : *next);
        needs_utf8 |= is_strict;
      }
    }
  }
  const State target = state_of(std::move(items), needs_utf8 ? utf8 : 0);
  return targets_[static_cast<std::size_t>(state) * classes_ + network_.class_of(byte)] = target;
}

bool Recognizer::opens_distinct(State state) const {
  const std::vector<Item>& kernel = kernels_[state];
  return std::any_of(kernel.begin(), kernel.end() - 1,
                     [&](const Item& item) { return network_.state(item.state).opens_distinct; });
}

std::vector<const Network::Edge*> Recognizer::token_edges(State state) {
  std::vector<const Network::Edge*> edges;
  if (network_.token_lists().empty()) return edges;
  for (const Item& item : closure(state).readers) {
    for (const Network::Edge& edge : network_.state(item.state).edges) {
      if (edge.kind == EdgeKind::kToken || edge.kind == EdgeKind::kOtherToken) edges.push_back(&edge);
    }
  }
  return edges;
}

Recognizer::State Recognizer::finish_token(State before, TokenId token, bool has_text, State after_text) {
  if (network_.token_lists().empty() && !network_.counts_tokens()) return after_text;
  std::vector<Item> items = after_text == kDead ? std::vector<Item>{{}} : kernels_[after_text];
  const int utf8 = items.back().count;
  items.pop_back();
  const std::size_t by_text = items.size();
  for (const Item& item : closure(before).readers) {
    for (const Network::Edge& edge : network_.state(item.state).edges) {
      const auto is_listed = [&] { return std::ranges::binary_search(network_.token_lists()[edge.label], token); };
      if (edge.kind == EdgeKind::kToken ? is_listed() : edge.kind == EdgeKind::kOtherToken && has_text && !is_listed())
        items.push_back({edge.target, item.count, item.frame, item.callee});
    }
  }
  for (Item& item : items) item = charged(item, Network::Unit::kTokens);
  const bool is_by_text = items.size() == by_text;
  return state_of(std::move(items), is_by_text ? utf8 : 0);
}

Recognizer::State Recognizer::copy_of(const Recognizer& other, State state, int horizon) {
  std::vector<Item> items = other.kernels_[state];
  const int utf8 = items.back().count;
  items.pop_back();
  std::map<int, int> numbers{{kRoot, kRoot}, {kHere, kHere}};
  std::vector<int> waiting;
  for (const Item& item : items) waiting.push_back(item.frame);
  while (!waiting.empty()) {
    const int frame = waiting.back();
    waiting.pop_back();
    if (!numbers.try_emplace(frame).second) continue;
    for (const Caller& caller : other.frames_[frame]) waiting.push_back(caller.resumed.frame);
  }
  const auto convert = [&](Item& item) {
    item.frame = numbers[item.frame];
    if (const Lengths* lengths = network_.lengths(network_.state(item.state).rule))
      item.count = lengths->alike(item.count, horizon);
  };
  // A frame names only older ones.
  for (auto entry = numbers.lower_bound(0); entry != numbers.end(); ++entry) {
    Budget::check();
    std::vector<Caller> frame = other.frames_[entry->first];
    for (Caller& caller : frame) convert(caller.resumed);
    entry->second = frame_of(std::move(frame));
  }
  std::ranges::for_each(items, convert);
  return state_of(std::move(items), utf8);
}

std::size_t Recognizer::bytes() const {
  return kernels_.bytes() + frames_.bytes() + parts_.size() * kBytesPerPart + closure_bytes_ +
         targets_.capacity() * sizeof(State);
}

bool accepts_text(const ByteNetwork& network, std::string_view text) {
  Recognizer recognizer(network);
  Recognizer::State state = recognizer.start();
  for (const char byte : text) {
    state = recognizer.next(state, byte);
    if (state == Recognizer::kDead) return false;
  }
  return recognizer.accepts(state);
}

}  // namespace outrider::grammar
