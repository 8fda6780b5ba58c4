#include "grammar/compiler.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/parse_json.h"
#include "grammar/automata/text_automata.h"
#include "grammar/budget.h"
#include "grammar/end_of_reasoning.h"
#include "grammar/grammar_text.h"
#include "grammar/json_rules.h"
#include "grammar/schema_narrowing.h"
#include "grammar/structural_tag.h"

namespace outrider::grammar {
namespace {

Network answer_rules(const StructuredOutput& output, const JsonSchema* schema,
                     const std::shared_ptr<const TokenIndex>& tokens) {
  using Kind = StructuredOutput::Kind;
  if (schema != nullptr) {
    std::set<std::string> loose;
    return network_of_json(narrow_schema(*schema, loose),
                           output.any_whitespace ? std::optional(kMostWhitespace) : std::nullopt);
  }
  if (output.kind == Kind::kChoice) {
    if (output.choices.empty()) fail("choice needs at least one string");
    return network_of(output.choices);
  }
  if (output.kind == Kind::kStructuralTag)
    return network_of_tag(parse_json(output.source, "the structural tag"), tokens);
  // As in vLLM, its dot also matches a line break.
  if (output.kind == Kind::kRegex) return network_matching(parse_regex("(?s)" + output.source, Dialect::kEcmaScript));
  // A Lark grammar may quote the other's mark.
  const std::size_t mark = output.source.find("::=");
  const std::size_t line = output.source.rfind('\n', mark) + 1;
  const bool is_ebnf = mark != std::string::npos && (output.source.find_first_of("\"/#", line) > mark ||
                                                     output.source.find("start:") == std::string::npos);
  return is_ebnf ? network_of_ebnf(output.source) : network_of_lark(output.source, tokens);
}

Network reasoning_rules(const ReasoningMarks& marks, std::string_view closing) {
  Network network;
  const int rule = network.root = network.add_rule();
  // A thinking budget may end it in the middle of a character.
  network.rules[rule].needs_utf8 = false;
  if (!marks.is_open) network.add_empty(network.start(rule), network.end(rule));
  const int inside = network.add_text(network.start(rule), marks.is_open ? "" : marks.begin);
  const FreeText thought = add_free_text(network, inside, {std::string(closing)});
  network.add_text(thought.after_trigger[0], marks.end.substr(closing.size()), network.end(rule));
  return network;
}

void check_named_tokens(const Network& network, std::size_t vocabulary) {
  for (const std::vector<TokenId>& list : network.token_lists) {
    for (const TokenId token : list) {
      if (token < 0 || std::cmp_greater_equal(token, vocabulary)) fail("the model has no token {}", token);
    }
  }
}

}  // namespace

Compiler::Compiler(const std::vector<std::string>& token_texts, const std::vector<TokenId>& end_tokens, double seconds)
    : seconds_(seconds), tokens_(std::make_shared<TokenIndex>(token_texts, end_tokens)) {}

std::shared_ptr<const Grammar> Compiler::compile(const StructuredOutput& output,
                                                 const std::optional<ReasoningMarks>& reasoning,
                                                 const Tokenizer& tokenizer) const {
  const Budget budget(seconds_);
  try {
    return compile_freely(output, reasoning, tokenizer);
  } catch (const std::exception&) {
    if (budget.excess() == Budget::Excess::kNone) throw;
    if (budget.excess() == Budget::Excess::kStack) fail("it nests too deeply");
    constexpr const char* kRemedy = "use smaller counts and fewer optional parts";
    throw OverBudget(
        budget.excess() == Budget::Excess::kTime
            ? fmt::format("compiling it takes more than {} s; {}, or raise OUTRIDER_GRAMMAR_TIMEOUT", seconds_, kRemedy)
            : fmt::format("compiling it takes more than {} GiB of memory; {}", Budget::kMostBytes >> 30, kRemedy));
  }
}

std::shared_ptr<const Grammar> Compiler::compile_freely(const StructuredOutput& output,
                                                        const std::optional<ReasoningMarks>& reasoning,
                                                        const Tokenizer& tokenizer) const {
  std::shared_ptr<const JsonSchema> schema;
  if (output.kind == StructuredOutput::Kind::kJsonSchema)
    schema = std::make_shared<JsonSchema>(parse_json(output.source, "the schema"));
  Network rules = answer_rules(output, schema.get(), tokens_);
  if (reasoning) {
    const int thought =
        rules.rule_of(reasoning_rules(*reasoning, end_of_reasoning(*reasoning, tokenizer)), Spelling::kPlain);
    const int reply = rules.add_rule();
    rules.add_call(rules.add_call(rules.start(reply), thought), rules.root, rules.end(reply));
    rules.root = reply;
  }
  check_named_tokens(rules, tokens_->texts.size());
  std::shared_ptr<const Grammar> grammar(new Grammar{ByteNetwork(std::move(rules)), tokens_, schema, reasoning});
  if (grammar->network.allows_nothing())
    fail("{}", schema ? "no value can satisfy the schema" : "no text can match it");
  return grammar;
}

}  // namespace outrider::grammar
