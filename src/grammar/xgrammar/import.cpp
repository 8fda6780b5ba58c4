#include "grammar/xgrammar/import.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/error.h"
#include "grammar/automata/text_automata.h"
#include "grammar/budget.h"
#include "text/tokenizer/unicode.h"

namespace outrider::grammar {
namespace {

// The last plane is for private use.
constexpr char32_t kFirstPlaceholder = 0x100000;
constexpr std::size_t kMostPlaceholders = 0xFFFE;
constexpr std::size_t kDeepestInlining = 256;

std::string bytes_of(std::span<const int> data) { return {data.begin(), data.end()}; }

CharSet class_of(std::span<const int> data) {
  std::vector<CharSet::Range> ranges;
  for (std::size_t i = 1; i < data.size(); i += 2) ranges.emplace_back(data[i], data[i + 1]);
  return data[0] != 0 ? ~CharSet(std::move(ranges)) : CharSet(std::move(ranges));
}

std::vector<std::string> chunks_of(std::span<const int> data) {
  std::vector<std::string> chunks;
  for (; !data.empty(); data = data.subspan(1 + data[0])) chunks.push_back(bytes_of(data.subspan(1, data[0])));
  return chunks;
}

// XGrammar joins expressions as text, and so passes over their anchors wherever they are.
void adapt(Regex& regex, const CharSet& allowed) {
  if (regex.kind == Regex::Kind::kLookahead || regex.kind == Regex::Kind::kLookbehind) {
    const std::optional<CharSet>& next = regex.parts.at(0).characters;
    if (!regex.is_negative || !next || !(~*next).empty())
      fail("a regular expression in a grammar cannot have lookaround");
    regex = {};
  }
  if (regex.characters) regex.characters = *regex.characters & allowed;
  for (Regex& part : regex.parts) adapt(part, allowed);
}

// XGrammar's dot also matches a line break.
Regex regex_of(std::span<const int> data) {
  Regex regex = parse_regex("(?s)" + bytes_of(data.subspan(1)), Dialect::kEcmaScript);
  const bool is_in_json_string = data[0] != 0;
  adapt(regex, is_in_json_string ? ~(CharSet(0, 0x1F) | CharSet::of(U"\"\\")) : CharSet::all());
  return regex;
}

class Importer {
 public:
  Importer(const ParsedGrammar& rules, const std::vector<Network>& insertions)
      : source_(rules), insertions_(insertions) {}

  Network run() {
    network_.root = rule_for(source_.root());
    while (!waiting_.empty()) {
      const int number = waiting_.back();
      waiting_.pop_back();
      add_body(number, rules_[number]);
    }
    return std::move(network_);
  }

 private:
  using Expression = ParsedGrammar::Expression;
  using Type = ParsedGrammar::Type;

  // A rule that is being copied into one with a budget.
  struct Inlined {
    int number;
    int entry;
    int exit;
  };

  int rule_for(int number) {
    const auto [entry, is_new] = rules_.try_emplace(number);
    if (is_new) entry->second = network_.add_rule();
    if (is_new) waiting_.push_back(number);
    return entry->second;
  }

  void add_body(int number, int rule) {
    const auto& source = source_.rule(number);
    if (!source.is_lazy && source.max_chars < 0 && source.max_tokens < 0)
      return add(source_.expression(source.body), network_.start(rule), network_.end(rule));
    if (!source.is_lazy && source.max_chars >= 0 && source.max_tokens >= 0)
      fail("the rule \"{:.64}\" may have max_chars or max_tokens, but not both", source.name);
    const bool counts_tokens = !source.is_lazy && source.max_tokens >= 0;
    network_.rules[rule].unit = counts_tokens ? Network::Unit::kTokens : Network::Unit::kCharacters;
    network_.rules[rule].budget = source.is_lazy ? 0 : std::max(source.max_chars, source.max_tokens);
    add_inlined(number, network_.start(rule), network_.end(rule));
  }

  void add_inlined(int number, int from, int to) {
    const auto outer = std::ranges::find(inlined_, number, &Inlined::number);
    if (outer != inlined_.end() && outer->exit == to) return void(network_.add_empty(from, outer->entry));
    if (outer != inlined_.end() || inlined_.size() > kDeepestInlining) {
      fail("the rule \"{:.64}\" is lazy or has max_chars or max_tokens, so it cannot be recursive",
           source_.rule(inlined_[0].number).name);
    }
    inlined_.push_back({number, network_.add_empty(from), to});
    add(source_.expression(source_.rule(number).body), inlined_.back().entry, to);
    inlined_.pop_back();
  }

  void add_reference(int number, int from, int to) {
    inlined_.empty() ? void(network_.add_call(from, rule_for(number), to)) : add_inlined(number, from, to);
  }

  void add_repeat(int number, int least, int most, int from, int to) {
    if (inlined_.empty())
      return void(network_.add_call(from, network_.repetition_of(rule_for(number), least, most), to));
    for (int count = 0; count < (most == kUnbounded ? least + 1 : most); ++count) {
      if (count >= least) network_.add_empty(from, to);
      const int before = network_.add_empty(from);
      add_inlined(number, before, from = network_.add_state(from));
      if (count == least && most == kUnbounded) network_.add_empty(from, before);
    }
    network_.add_empty(from, to);
  }

  void add(const Expression& expression, int from, int to) {
    Budget::check();
    const std::span<const int> data = expression.data;
    switch (expression.type) {
      case Type::kEmptyString:
        return void(network_.add_empty(from, to));
      case Type::kByteString:
        return add_text(bytes_of(data), from, to);
      case Type::kCharacterClass:
        return void(network_.add_character(from, class_of(data), to));
      case Type::kCharacterClassStar:
        from = network_.add_empty(from);
        return void(network_.add_empty(network_.add_character(from, class_of(data), from), to));
      case Type::kRuleReference:
        return add_reference(data[0], from, to);
      case Type::kRepeat:
        return add_repeat(data[0], data[1], data[2] < 0 ? kUnbounded : data[2], from, to);
      case Type::kSequence:
        return add_sequence(data, from, to);
      case Type::kChoices:
        for (const int option : data) add(source_.expression(option), from, to);
        return;
      case Type::kToken:
      case Type::kExcludeToken:
        return void(network_.add_tokens(from, {data.begin(), data.end()}, expression.type == Type::kExcludeToken, to));
      case Type::kTokenTagDispatch:
        return add_token_dispatch(data, from, to);
      case Type::kTagDispatch:
        return add_dispatch(data, from, to);
      case Type::kRegex:
        return void(network_.add_regex(from, regex_of(data), to));
      case Type::kSubstring:
        return add_substrings(network_, from, chunks_of(data), to);
    }
  }

  std::optional<std::size_t> insertion_named(std::string_view text) const {
    if (text.size() != 4 || text[0] != '\xF4') return {};
    const std::size_t index = tokenization::take_character(text) - kFirstPlaceholder;
    return index < insertions_.size() ? std::optional(index) : std::nullopt;
  }

  void add_insertion(std::size_t index, Spelling spelling, int from, int to) {
    const auto [entry, is_new] = inserted_.try_emplace({index, spelling});
    if (is_new) entry->second = network_.rule_of(insertions_[index], spelling);
    network_.add_call(from, entry->second, to);
  }

  void add_text(const std::string& text, int from, int to) {
    const std::optional<std::size_t> index = insertion_named(text);
    index ? add_insertion(*index, Spelling::kPlain, from, to) : void(network_.add_text(from, text, to));
  }

  // What the expression reads, if that is one literal, however wrapped.
  std::string literal_of(int id) const {
    for (int depth = 0; depth < 8; ++depth) {
      const auto [type, data] = source_.expression(id);
      if (type == Type::kByteString) return bytes_of(data);
      const bool is_list = type == Type::kSequence || type == Type::kChoices;
      if (data.size() != 1 || !(is_list || type == Type::kRuleReference)) break;
      id = is_list ? data[0] : source_.rule(data[0]).body;
    }
    return "";
  }

  void add_sequence(std::span<const int> sequence, int from, int to) {
    if (sequence.empty()) network_.add_empty(from, to);
    for (std::size_t i = 0; i < sequence.size(); ++i) {
      const int next = i + 1 == sequence.size() ? to : network_.add_state(from);
      const bool is_quoted = !insertions_.empty() && i > 0 && i + 1 < sequence.size() &&
                             literal_of(sequence[i - 1]) == "\"" && literal_of(sequence[i + 1]) == "\"";
      const auto index = is_quoted ? insertion_named(literal_of(sequence[i])) : std::nullopt;
      index ? add_insertion(*index, Spelling::kInJsonString, from, next)
            : add(source_.expression(sequence[i]), from, next);
      from = next;
    }
  }

  void add_token_dispatch(std::span<const int> data, int from, int to) {
    const auto pairs = data.subspan(1, std::size_t{2} * data[0]);
    const auto rest = data.subspan(1 + pairs.size());
    const int loop = network_.add_empty(from);
    std::vector<TokenId> excluded(rest.begin() + 2, rest.end());
    for (std::size_t i = 0; i < pairs.size(); i += 2) {
      add_reference(pairs[i + 1], network_.add_tokens(loop, {pairs[i]}, false), rest[0] != 0 ? loop : to);
      excluded.push_back(pairs[i]);
    }
    network_.add_empty(network_.add_tokens(loop, std::move(excluded), true, loop), to);
  }

  void add_dispatch(std::span<const int> data, int from, int to) {
    const auto pairs = data.first(data.size() - 2);
    const bool loops = data[pairs.size()] != 0;
    std::vector<std::string> triggers;
    for (std::size_t i = 0; i < pairs.size(); i += 2) triggers.push_back(bytes_of(source_.expression(pairs[i]).data));
    std::vector<std::string> excluded;
    for (const int text : source_.expression(data.back()).data)
      excluded.push_back(bytes_of(source_.expression(text).data));
    const FreeText text = add_free_text(network_, from, triggers, excluded);
    for (const int state : text.between) network_.add_empty(state, to);
    for (std::size_t i = 0; i < triggers.size(); ++i)
      add_reference(pairs[2 * i + 1], text.after_trigger[i], loops ? text.start : to);
  }

  const ParsedGrammar& source_;
  const std::vector<Network>& insertions_;
  Network network_;
  std::map<int, int> rules_;
  std::vector<int> waiting_;
  std::vector<Inlined> inlined_;
  std::map<std::pair<std::size_t, Spelling>, int> inserted_;
};

}  // namespace

std::string placeholder(std::size_t index) {
  if (index >= kMostPlaceholders) fail("it may have at most {} schemas and constrained strings", kMostPlaceholders);
  std::string text;
  tokenization::append_character(kFirstPlaceholder + index, text);
  return text;
}

Network import_rules(const ParsedGrammar& rules, const std::vector<Network>& insertions) {
  return Importer(rules, insertions).run();
}

}  // namespace outrider::grammar
