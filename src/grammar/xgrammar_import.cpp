#include "grammar/xgrammar_import.h"

#include <grammar_functor.h>
#include <grammar_impl.h>
#include <suffix_automata.h>

#include <algorithm>
#include <map>
#include <optional>

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace outrider::grammar {
namespace {

// The last plane is for private use.
constexpr char32_t kFirstPlaceholder = 0x100000;
constexpr std::size_t kMostPlaceholders = 0xFFFE;
constexpr std::size_t kDeepestInlining = 256;

class Importer {
 public:
  Importer(const xgrammar::Grammar& rules, const std::vector<Network>& insertions)
      : source_(*rules.ImplPtr()), insertions_(insertions) {}

  Network run() {
    network_.root = rule_for(source_.GetRootRuleId());
    while (!waiting_.empty()) {
      const int number = waiting_.back();
      waiting_.pop_back();
      add_body(number, rules_[number]);
    }
    return std::move(network_);
  }

 private:
  using Expression = xgrammar::Grammar::Impl::GrammarExpr;
  using Type = xgrammar::Grammar::Impl::GrammarExprType;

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
    const auto& source = source_.GetRule(number);
    if (!source.is_lazy && source.max_chars < 0 && source.max_tokens < 0)
      return add(source_.GetGrammarExpr(source.body_expr_id), network_.start(rule), network_.end(rule));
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
           source_.GetRule(inlined_[0].number).name);
    }
    inlined_.push_back({number, network_.add_empty(from), to});
    add(source_.GetGrammarExpr(source_.GetRule(number).body_expr_id), inlined_.back().entry, to);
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

  static CharSet class_of(const Expression& expression) {
    std::vector<CharSet::Range> ranges;
    for (int i = 1; i < expression.size(); i += 2) ranges.emplace_back(expression[i], expression[i + 1]);
    return expression[0] != 0 ? ~CharSet(std::move(ranges)) : CharSet(std::move(ranges));
  }

  void add(const Expression& expression, int from, int to) {
    switch (expression.type) {
      case Type::kEmptyStr:
        return void(network_.add_empty(from, to));
      case Type::kByteString:
        return add_text(source_.GetByteString(expression), from, to);
      case Type::kCharacterClass:
        return void(network_.add_character(from, class_of(expression), to));
      case Type::kCharacterClassStar:
        from = network_.add_empty(from);
        return void(network_.add_empty(network_.add_character(from, class_of(expression), from), to));
      case Type::kRuleRef:
        return add_reference(expression[0], from, to);
      case Type::kRepeat:
        return add_repeat(expression[0], expression[1], expression[2] < 0 ? kUnbounded : expression[2], from, to);
      case Type::kSequence:
        return add_sequence(expression, from, to);
      case Type::kChoices:
        for (const int option : expression) add(source_.GetGrammarExpr(option), from, to);
        return;
      case Type::kToken:
      case Type::kExcludeToken:
        network_.add_tokens(from, {expression.begin(), expression.end()}, expression.type == Type::kExcludeToken, to);
        return;
      case Type::kTokenTagDispatch:
        return add_token_dispatch(source_.GetTokenTagDispatch(expression), from, to);
      case Type::kTagDispatch: {
        const auto automaton = xgrammar::GrammarFSMBuilder::TagDispatch(source_.GetTagDispatch(expression));
        if (!automaton) fail("a trigger or an excluded string must not begin with another");
        return add_automaton(*automaton, from, to);
      }
      case Type::kRegex: {
        check_nesting(source_.GetRegexString(expression));
        auto automaton = xgrammar::GrammarFSMBuilder::Regex(source_.GetRegexString(expression),
                                                            source_.GetRegexIsJSONString(expression));
        if (automaton.IsErr()) fail("{}", std::move(automaton).UnwrapErr().what());
        return add_automaton(std::move(automaton).Unwrap(), from, to);
      }
      case Type::kSubstring:
        return add_automaton(xgrammar::SuffixAutomata::Build(source_.GetSubstringChunks(expression)), from, to);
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
      const Expression expression = source_.GetGrammarExpr(id);
      if (expression.type == Type::kByteString) return source_.GetByteString(expression);
      const bool is_list = expression.type == Type::kSequence || expression.type == Type::kChoices;
      if (expression.size() != 1 || !(is_list || expression.type == Type::kRuleRef)) break;
      id = is_list ? expression[0] : source_.GetRule(expression[0]).body_expr_id;
    }
    return "";
  }

  void add_sequence(const Expression& sequence, int from, int to) {
    if (sequence.size() == 0) network_.add_empty(from, to);
    for (int i = 0; i < sequence.size(); ++i) {
      const int next = i + 1 == sequence.size() ? to : network_.add_state(from);
      const bool is_quoted = !insertions_.empty() && i > 0 && i + 1 < sequence.size() &&
                             literal_of(sequence[i - 1]) == "\"" && literal_of(sequence[i + 1]) == "\"";
      const auto index = is_quoted ? insertion_named(literal_of(sequence[i])) : std::nullopt;
      index ? add_insertion(*index, Spelling::kInJsonString, from, next)
            : add(source_.GetGrammarExpr(sequence[i]), from, next);
      from = next;
    }
  }

  void add_token_dispatch(const xgrammar::Grammar::Impl::TokenTagDispatch& dispatch, int from, int to) {
    const int loop = network_.add_empty(from);
    std::vector<TokenId> excluded = dispatch.excludes;
    for (const auto& [token, number] : dispatch.trigger_rule_pairs) {
      add_reference(number, network_.add_tokens(loop, {token}, false), dispatch.loop_after_dispatch ? loop : to);
      excluded.push_back(token);
    }
    network_.add_empty(network_.add_tokens(loop, std::move(excluded), true, loop), to);
  }

  void add_automaton(const xgrammar::FSMWithStartEnd& automaton, int from, int to) {
    std::vector<int> states(automaton.NumStates());
    for (int& state : states) state = network_.add_state(from);
    network_.add_empty(from, states[automaton.GetStart()]);
    for (int i = 0; i < automaton.NumStates(); ++i) {
      if (automaton.IsEndState(i)) network_.add_empty(states[i], to);
      for (const xgrammar::FSMEdge& edge : automaton.GetFsm().GetEdges(i)) {
        if (edge.IsCharRange()) {
          network_.add_bytes(states[i], edge.min, edge.max, states[edge.target]);
        } else if (edge.IsRuleRef()) {
          add_reference(edge.GetRefRuleId(), states[i], states[edge.target]);
        } else if (edge.IsEpsilon()) {
          network_.add_empty(states[i], states[edge.target]);
        } else {
          fail("it has a regular expression that cannot be enforced");
        }
      }
    }
  }

  const xgrammar::Grammar::Impl& source_;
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

Network import_rules(const xgrammar::Grammar& rules, const std::vector<Network>& insertions) {
  return Importer(rules, insertions).run();
}

}  // namespace outrider::grammar
