#include "grammar/compiler.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/parse_json.h"
#include "grammar/budget.h"
#include "grammar/end_of_reasoning.h"
#include "grammar/schema_narrowing.h"

namespace outrider::grammar {
namespace {

using Kind = StructuredOutput::Kind;

// Between two JSON tokens: room for a line break and indentation, but not for rambling.
constexpr int kMostWhitespace = 12;
// XGrammar's parsers recurse, and far deeper nesting would exhaust the stack.
constexpr int kDeepestBrackets = 256;
// A chain of rules costs the square of its length.
constexpr std::ptrdiff_t kMostRules = 5000;
constexpr std::int64_t kSharedRuleBytes = std::int64_t{64} << 20;
// A form is compiled on its caller's thread alone, where its budget is, and so takes only one core from the model.
constexpr int kThreads = 1;

void check_nesting(std::string_view source) {
  int depth = 0;
  for (std::size_t i = 0; i < source.size(); ++i) {
    if (source[i] == '\\') {
      ++i;
    } else if (source[i] == ')') {
      depth = std::max(depth - 1, 0);
    } else if (source[i] == '(' && ++depth > kDeepestBrackets) {
      fail("its parentheses nest deeper than {} levels", kDeepestBrackets);
    }
  }
}

xgrammar::Grammar from_tag(const Json& tag, const xgrammar::TokenizerInfo& tokens) {
  auto result = xgrammar::Grammar::FromStructuralTag(tag.dump(), tokens);
  if (const auto* error = std::get_if<xgrammar::StructuralTagError>(&result)) {
    fail("{}", std::visit([](const std::exception& cause) { return cause.what(); }, *error));
  }
  return std::get<xgrammar::Grammar>(std::move(result));
}

// XGrammar prints "üe" as \xfce, and would read that back as one character.
std::string print(const xgrammar::Grammar& rules) {
  const std::string printed = rules.ToString();
  std::string text;
  for (std::size_t i = 0; i < printed.size(); ++i) {
    text += printed[i];
    if (printed[i] != '\\') continue;
    const char escaped = printed[++i];
    text += escaped == 'x' ? "u00" : std::string(1, escaped);
  }
  return text;
}

// Some of XGrammar's rules for JSON let through what parsers refuse.
std::string with_sound_json(std::string text) {
  constexpr std::pair<std::string_view, std::string_view> kCorrections[] = {
      // A string of limited length has raw control characters. It must stay one class, without escapes: masks for any
      // other repetition take a hundred times as long.
      {R"([^\"\\\r\n])", R"([^\0-\u001f\"\\])"},
      // A number can overflow.
      {"[eE] basic_number_4 basic_number_digits{1, -1}", "[eE] basic_number_4 [0-9] [0-9]?"},
      // A surrogate can stand alone.
      {R"("u" [A-Fa-f0-9] [A-Fa-f0-9])",
       R"("u" ([0-9A-CEFa-cef] [A-Fa-f0-9] | [Dd] [0-7] | [Dd] [89ABab] [A-Fa-f0-9] [A-Fa-f0-9] "\\u" [Dd] [C-Fc-f]))"}};
  for (const auto& [loose, sound] : kCorrections) {
    for (std::size_t at = text.find(loose); at != std::string::npos; at = text.find(loose, at + sound.size()))
      text.replace(at, loose.size(), sound);
  }
  return text;
}

xgrammar::Grammar from_schema(const JsonSchema& schema, bool any_whitespace) {
  std::set<std::string> loose;
  return xgrammar::Grammar::FromJSONSchema(narrow_schema(schema, loose).dump(), any_whitespace, std::nullopt,
                                           std::nullopt, true, kMostWhitespace);
}

// XGrammar would read these anchors as letters. The whole reply must match anyway.
xgrammar::Grammar from_regex(std::string_view source) {
  std::string pattern;
  for (std::size_t i = 0; i < source.size(); ++i) {
    const std::string_view atom = source.substr(i, source[i] == '\\' ? 2 : 1);
    pattern += atom == "\\A" ? "^" : atom == "\\Z" || atom == "\\z" ? "$" : atom;
    i += atom.size() - 1;
  }
  return xgrammar::Grammar::FromRegex(pattern);
}

xgrammar::Grammar from_choices(const std::vector<std::string>& choices) {
  if (choices.empty()) fail("choice needs at least one string");
  std::vector<std::string> literals;
  // JSON's escapes are EBNF's too.
  for (const std::string& choice : choices) literals.push_back(Json(choice).dump());
  return xgrammar::Grammar::FromEBNF(fmt::format("root ::= {}", fmt::join(literals, " | ")));
}

// vLLM's first form of a tag lists `structures` and `triggers`.
Json current_form(const Json& tag) {
  const Json* structures = member(tag, "structures");
  if (structures == nullptr) return {{"type", "structural_tag"}, {"format", tag.at("format")}};
  Json tags = Json::array();
  for (const Json& structure : *structures) {
    tags.push_back({{"type", "tag"},
                    {"begin", structure.at("begin")},
                    {"content", {{"type", "json_schema"}, {"json_schema", structure.value("schema", Json::object())}}},
                    {"end", structure.at("end")}});
  }
  return {{"type", "structural_tag"},
          {"format", {{"type", "triggered_tags"}, {"triggers", tag.at("triggers")}, {"tags", tags}}}};
}

// Nothing tells where in the reply a tag's JSON lies, so it cannot be checked afterwards.
void narrow_schemas_in(Json& format) {
  if (const Json* embedded = member(format, "json_schema")) {
    std::set<std::string> loose;
    format["json_schema"] = narrow_schema(JsonSchema(*embedded), loose);
    if (!loose.empty()) fail("the keyword \"{}\" cannot be enforced inside a structural tag", *loose.begin());
    format.emplace("max_whitespace_cnt", kMostWhitespace);
  } else if (format.is_structured()) {
    for (Json& child : format) narrow_schemas_in(child);
  }
}

xgrammar::Grammar answer_rules(const StructuredOutput& output, const JsonSchema* schema,
                               const xgrammar::TokenizerInfo& tokens) {
  if (schema != nullptr) return from_schema(*schema, output.any_whitespace);
  if (output.kind == Kind::kChoice) return from_choices(output.choices);
  if (output.kind == Kind::kStructuralTag) {
    Json tag = current_form(parse_json(output.source, "the structural tag"));
    narrow_schemas_in(tag);
    return from_tag(tag, tokens);
  }
  check_nesting(output.source);
  if (output.kind == Kind::kRegex) return from_regex(output.source);
  const bool is_ebnf = output.source.find("::=") != std::string::npos;
  if (std::ranges::count(output.source, '\n') > 4 * kMostRules)
    fail("a grammar may have at most {} lines", 4 * kMostRules);
  return is_ebnf ? xgrammar::Grammar::FromEBNF(output.source) : xgrammar::Grammar::FromLark(output.source, tokens);
}

xgrammar::Grammar reasoning_rules(const ReasoningMarks& marks, std::string_view closing,
                                  const xgrammar::TokenizerInfo& tokens) {
  Json format = {{"type", "tag"},
                 {"begin", marks.is_open ? "" : marks.begin},
                 {"content", {{"type", "any_text"}}},
                 {"end", closing}};
  if (closing != marks.end) {
    const Json rest = {{"type", "const_string"}, {"value", marks.end.substr(closing.size())}};
    format = {{"type", "sequence"}, {"elements", Json::array({format, rest})}};
  }
  if (!marks.is_open) format = {{"type", "optional"}, {"content", format}};
  return from_tag({{"type", "structural_tag"}, {"format", format}}, tokens);
}

}  // namespace

Compiler::Compiler(const xgrammar::TokenizerInfo& tokens, double seconds)
    : seconds_(seconds),
      tokens_(tokens),
      plain_(tokens, kThreads, false),
      caching_(tokens, kThreads, true, kSharedRuleBytes) {}

Compiled Compiler::compile(const StructuredOutput& output, const std::optional<ReasoningMarks>& reasoning,
                           const Tokenizer& tokenizer) {
  const Budget budget(seconds_);
  try {
    return compile_freely(output, reasoning, tokenizer);
  } catch (const std::exception&) {
    constexpr const char* kRemedy = "use smaller counts and fewer optional parts";
    if (budget.excess() == Budget::Excess::kTime)
      fail("compiling it takes more than {} s; {}, or raise OUTRIDER_GRAMMAR_TIMEOUT", seconds_, kRemedy);
    if (budget.excess() == Budget::Excess::kMemory)
      fail("compiling it takes more than {} GiB of memory; {}", Budget::kMostBytes >> 30, kRemedy);
    throw;
  }
}

Compiled Compiler::compile_freely(const StructuredOutput& output, const std::optional<ReasoningMarks>& reasoning,
                                  const Tokenizer& tokenizer) {
  std::shared_ptr<const JsonSchema> schema;
  if (output.kind == Kind::kJsonSchema) schema = std::make_shared<JsonSchema>(parse_json(output.source, "the schema"));
  xgrammar::Grammar rules = answer_rules(output, schema.get(), tokens_);
  if (!schema && std::ranges::count(rules.ToString(), '\n') > kMostRules)
    fail("it may have at most {} rules", kMostRules);
  if (reasoning) {
    const std::string_view closing = end_of_reasoning(*reasoning, tokenizer);
    rules = xgrammar::Grammar::Concat({reasoning_rules(*reasoning, closing, tokens_), rules});
  }
  const bool has_json = schema || output.kind == Kind::kStructuralTag;
  return {has_json ? caching_.CompileGrammar(with_sound_json(print(rules))) : plain_.CompileGrammar(rules), schema,
          reasoning};
}

}  // namespace outrider::grammar
