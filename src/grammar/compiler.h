#pragma once

#include <xgrammar/compiler.h>

#include <memory>
#include <optional>

#include "grammar/json_schema.h"
#include "outrider/request.h"
#include "outrider/tokenizer.h"

namespace outrider::grammar {

// A structured output, prepared for one vocabulary. It never changes, so any thread may use it.
struct Compiled {
  xgrammar::CompiledGrammar rules;
  std::shared_ptr<const JsonSchema> schema;
  std::optional<ReasoningMarks> reasoning;
};

// For one vocabulary. Safe to use from any thread.
class Compiler {
 public:
  Compiler(const xgrammar::TokenizerInfo& tokens, int threads);

  // The rules of a whole reply, reasoning included. Throws for a form that is malformed or cannot be enforced.
  Compiled compile(const StructuredOutput& output, const std::optional<ReasoningMarks>& reasoning,
                   const Tokenizer& tokenizer);

 private:
  xgrammar::TokenizerInfo tokens_;
  xgrammar::GrammarCompiler plain_;
  // Keeps the masks of rules that grammars share, such as JSON's strings. It takes a grammar as printed text, which not
  // every user's grammar survives.
  xgrammar::GrammarCompiler caching_;
};

}  // namespace outrider::grammar
