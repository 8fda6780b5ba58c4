#include "grammar/automata/spelling.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "grammar/budget.h"

namespace outrider::grammar {
namespace {

const CharSet& needs_escape() {
  static const CharSet kSet = CharSet(0, 0x1F) | CharSet::of(U"\"\\");
  return kSet;
}

// Spells one set between two states.
class Speller {
 public:
  Speller(Network& network, int from, int to) : network_(network), from_(from), to_(to) {}

  void add_utf8(const CharSet& set) {
    constexpr CharSet::Range kSizes[] = {{0, 0x7F}, {0x80, 0x7FF}, {0x800, 0xFFFF}, {0x10000, CharSet::kLast}};
    constexpr int kLeads[] = {0, 0xC0, 0xE0, 0xF0};
    for (const auto& [first, last] : set.ranges()) {
      for (int more = 0; more < 4; ++more) {
        const CharSet::Range part{std::max(first, kSizes[more].first), std::min(last, kSizes[more].second)};
        if (part.first <= part.second) add_digits(from_, part, more, kLeads[more], to_);
      }
    }
  }

  // JSON can spell any character as \u. That is allowed where writers do so, but not where it would only give a fixed
  // text a second spelling.
  void add_json(const CharSet& set) {
    add_utf8(set & ~needs_escape());
    const bool is_open = set.contains(CharSet::kLast);
    const CharSet coded =
        is_open ? set : set & (CharSet(0, 0x1F) | CharSet(0x7F, set.is_single() ? 0 : CharSet::kLast));
    const int escape = network_.add_text(from_, "\\");
    constexpr std::string_view kShort = "\"\\\b\f\n\r\t/";
    for (std::size_t i = 0; i < kShort.size(); ++i) {
      if (set.contains(kShort[i]) && (kShort[i] != '/' || is_open))
        network_.add_text(escape, std::string_view("\"\\bfnrt/").substr(i, 1), to_);
    }
    const int code = network_.add_text(escape, "u");
    for (const auto& [first, last] : coded.ranges()) {
      if (first <= 0xFFFF) add_digits(code, {first, std::min<char32_t>(last, 0xFFFF)}, 3, kHexadecimal, to_);
      if (last <= 0xFFFF) continue;
      const CharSet::Range beyond{std::max<char32_t>(first, 0x10000) - 0x10000, last - 0x10000};
      split(beyond, 10, [&](CharSet::Range high, CharSet::Range low) {
        const int between = network_.add_state(code);
        add_digits(code, {0xD800 + high.first, 0xD800 + high.second}, 3, kHexadecimal, between);
        add_digits(network_.add_text(between, "\\u"), {0xDC00 + low.first, 0xDC00 + low.second}, 3, kHexadecimal, to_);
      });
    }
  }

 private:
  static constexpr int kHexadecimal = -1;

  // Cuts a range into at most three, in each of which any leading part goes with any of the last `bits` bits.
  template <typename Visit>
  static void split(CharSet::Range range, int bits, const Visit& visit) {
    const char32_t full = (1U << bits) - 1;
    char32_t first = range.first >> bits;
    char32_t last = range.second >> bits;
    if (first == last) return visit({first, last}, {range.first & full, range.second & full});
    if ((range.first & full) != 0) {
      visit({first, first}, {range.first & full, full});
      ++first;
    }
    if ((range.second & full) != full) {
      visit({last, last}, {0, range.second & full});
      --last;
    }
    if (first <= last) visit({first, last}, {0, full});
  }

  // A digit and `more` after it. `lead` is the first one's marker bits in UTF-8, or kHexadecimal.
  void add_digits(int from, CharSet::Range range, int more, int lead, int to) {
    const int follower = lead == kHexadecimal ? kHexadecimal : 0x80;
    split(range, more * (lead == kHexadecimal ? 4 : 6), [&](CharSet::Range digit, CharSet::Range rest) {
      int next = to;
      if (more > 0) {
        const auto [entry, is_new] = endings_.try_emplace({rest, more, follower, to});
        if (is_new) add_digits(entry->second = network_.add_state(from), rest, more - 1, follower, to);
        next = entry->second;
      }
      add_digit(from, static_cast<int>(digit.first), static_cast<int>(digit.second), lead, next);
    });
  }

  void add_digit(int from, int first, int last, int lead, int to) {
    if (lead != kHexadecimal) {
      network_.add_bytes(from, lead + first, lead + last, to);
      return;
    }
    if (first < 10) network_.add_bytes(from, '0' + first, '0' + std::min(last, 9), to);
    for (const char ten : {'A', 'a'}) {
      if (last >= 10) network_.add_bytes(from, ten + std::max(first - 10, 0), ten + last - 10, to);
    }
  }

  Network& network_;
  int from_;
  int to_;
  std::map<std::tuple<CharSet::Range, int, int, int>, int> endings_;
};

bool is_one_byte(const CharSet& set, bool is_json) {
  return set.empty() || (set.ranges().back().second < 0x80 && (!is_json || (set & needs_escape()).empty()));
}

}  // namespace

void spell_characters(Network& network) {
  using Kind = Network::Edge::Kind;
  std::map<std::pair<int, bool>, int> rules;
  const auto states = static_cast<int>(network.states.size());
  for (int from = 0; from < states; ++from) {
    Budget::check();
    for (const Network::Edge& edge : std::exchange(network.states[from].edges, {})) {
      const bool is_json = edge.kind == Kind::kJsonCharacter;
      if (edge.kind != Kind::kCharacter && !is_json) {
        network.add_edge(from, edge, edge.target);
        continue;
      }
      const CharSet& set = network.sets[edge.label];
      const auto spell = [&](int start, int end) {
        is_json ? Speller(network, start, end).add_json(set) : Speller(network, start, end).add_utf8(set);
      };
      if (is_one_byte(set, is_json)) {
        for (const auto& [first, last] : set.ranges()) {
          network.add_bytes(from, static_cast<int>(first), static_cast<int>(last), edge.target);
          network.states[from].edges.back().counts = edge.counts;
        }
      } else if (network.rules[network.states[from].rule].unit != Network::Unit::kNoBudget) {
        spell(from, edge.target);
      } else {
        const auto [entry, is_new] = rules.try_emplace({edge.label, is_json});
        if (is_new) entry->second = network.add_rule();
        if (is_new) spell(network.start(entry->second), network.end(entry->second));
        network.add_call(from, entry->second, edge.target, edge.counts);
      }
    }
  }
  network.sets.clear();
  network.set_numbers.clear();
}

}  // namespace outrider::grammar
