#include "grammar/matching/distinct_items.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "grammar/budget.h"

namespace outrider::grammar {
namespace {

// Stands for a string's quotes, and is in no text.
constexpr char kQuoteMark = '\xFF';
// A search for a way to go on that takes longer is assumed to have one.
constexpr int kMostSearchSteps = 1000;

bool is_whole_escape(std::string_view escape) {
  if (escape.size() == 6) return std::tolower(escape[2]) != 'd' || escape[3] < '8';
  return escape.size() == 12 || (escape.size() == 2 && escape[1] != 'u');
}

// So that 1.0 is 1. A long integer is exact as it stands.
std::string normal_word(const std::string& word) {
  double number = 0;
  if (word.find_first_of(".eE") == std::string::npos && word != "-0") return word;
  if (std::from_chars(word.data(), word.data() + word.size(), number).ec != std::errc()) return word;
  return number == std::trunc(number) ? fmt::format("{:.0f}", number + 0.0) : fmt::format("{}", number);
}

}  // namespace

DistinctItems::State DistinctItems::read(Recognizer& recognizer, State state, std::string_view text) {
  for (const char byte : text) {
    state = recognizer.next(state, byte);
    if (state == Recognizer::kDead) break;
    if (!read_byte(byte, (byte == '[' || byte == '{') && recognizer.opens_distinct(state))) return Recognizer::kDead;
  }
  return state;
}

DistinctItems::Place DistinctItems::place() const {
  Place place = now_;
  place.text_size = text_.size();
  place.items = history_.size();
  return place;
}

void DistinctItems::go_back_to(const Place& place) {
  now_ = place;
  text_.resize(place.text_size);
  for (; history_.size() > place.items; history_.pop_back()) history_.back().first->erase(history_.back().second);
}

bool DistinctItems::read_byte(char byte, bool opens_distinct) {
  if (now_.containers.empty() && !opens_distinct) return true;
  if (now_.is_in_string) return read_in_string(byte);
  if (std::isalnum(static_cast<unsigned char>(byte)) != 0 || byte == '.' || byte == '+' || byte == '-') {
    now_.pending += byte;
    return true;
  }
  if (!now_.pending.empty()) {
    text_ += normal_word(std::exchange(now_.pending, {}));
    if (!end_value()) return false;
  }
  if (static_cast<unsigned char>(byte) <= ' ') return true;
  now_.is_in_string = byte == '"';
  text_ += now_.is_in_string ? kQuoteMark : byte;
  if (byte == '[' || byte == '{') now_.containers.push_back({text_.size(), text_.size(), opens_distinct});
  if (byte == ',') now_.containers.back().item = text_.size();
  if (byte == ',') now_.containers.back().awaits_item = true;
  if (byte != ']' && byte != '}') return true;
  now_.containers.pop_back();
  return now_.containers.empty() || end_value();
}

bool DistinctItems::read_in_string(char byte) {
  if (!now_.pending.empty() || byte == '\\') {
    if (!is_whole_escape(now_.pending += byte)) return true;
    const auto decoded = nlohmann::json::parse('"' + std::exchange(now_.pending, {}) + '"', nullptr, false);
    if (decoded.is_string()) text_ += decoded.get<std::string>();
    return true;
  }
  now_.is_in_string = byte != '"';
  text_ += now_.is_in_string ? byte : kQuoteMark;
  return now_.is_in_string || end_value();
}

bool DistinctItems::end_value() {
  Container& container = now_.containers.back();
  if (!std::exchange(container.awaits_item, false) || !container.is_distinct) return true;
  Items& items = seen_[container.start];
  const auto [item, is_new] = items.insert(text_.substr(container.item));
  if (is_new) history_.emplace_back(&items, item);
  return is_new;
}

// Whether an unfinished item is the start of an earlier one.
bool DistinctItems::may_repeat() const {
  return std::ranges::any_of(now_.containers, [&](const Container& container) {
    const auto items = seen_.find(container.start);
    if (!container.awaits_item || items == seen_.end()) return false;
    const std::string_view begun = std::string_view(text_).substr(container.item);
    const auto next = items->second.lower_bound(begun);
    return next != items->second.end() && next->starts_with(begun);
  });
}

bool DistinctItems::can_go_on(Recognizer& recognizer, State state, int& steps_left) {
  if (!may_repeat() || --steps_left < 0) return true;
  Budget::check();
  const Place before = place();
  bool has_tried = false;
  const auto leads_on = [&](char byte) {
    if (recognizer.next(state, byte) == Recognizer::kDead) return false;
    has_tried = true;
    const State next = read(recognizer, state, {&byte, 1});
    const bool can = next != Recognizer::kDead && can_go_on(recognizer, next, steps_left);
    go_back_to(before);
    return can;
  };
  if (std::ranges::any_of(std::string_view("]}\","), leads_on)) return true;
  for (int byte = ' ' + 1; byte <= 0xF4; ++byte) {
    if (std::string_view("]}\",").find(static_cast<char>(byte)) == std::string_view::npos &&
        leads_on(static_cast<char>(byte)))
      return true;
  }
  // Whitespace changes no value, so it is tried only where it must come.
  return (before.is_in_string || !has_tried) && leads_on(' ');
}

bool DistinctItems::allows(Recognizer& recognizer, State state, std::string_view text) {
  int steps_left = kMostSearchSteps;
  state = read(recognizer, state, text);
  return state != Recognizer::kDead && can_go_on(recognizer, state, steps_left);
}

void DistinctItems::filter_nodes(Recognizer& recognizer, State state, const TokenTrie& trie, int first, int end,
                                 Mask& mask) {
  if (now_.containers.empty() || (now_.is_in_string && !may_repeat())) return;
  const Place before = place();
  for (int at = first; at < end; at = trie.nodes[at].sibling) {
    const TokenTrie::Node& node = trie.nodes[at];
    const State next = recognizer.next(state, node.byte);
    if (next == Recognizer::kDead) continue;
    if (allows(recognizer, state, {reinterpret_cast<const char*>(&node.byte), 1})) {
      filter_nodes(recognizer, next, trie, at + 1, node.sibling, mask);
    } else {
      for (int i = node.first_token; i < trie.nodes[node.sibling].first_token; ++i) remove_token(mask, trie.tokens[i]);
    }
    go_back_to(before);
  }
}

void DistinctItems::filter(Recognizer& recognizer, State state, const TokenIndex& tokens, Mask& mask) {
  filter_nodes(recognizer, state, tokens.all, 0, static_cast<int>(tokens.all.nodes.size()) - 1, mask);
  // That passes over a string that is already new, but these tokens go beyond its end.
  const Place before = place();
  for (const TokenId token : tokens.delimiters) {
    if (!has_token(mask, token)) continue;
    const std::string& text = tokens.texts[token];
    if (before.containers.empty() && text.find_first_of("[{") == std::string::npos) continue;
    if (!allows(recognizer, state, text)) remove_token(mask, token);
    go_back_to(before);
  }
}

}  // namespace outrider::grammar
