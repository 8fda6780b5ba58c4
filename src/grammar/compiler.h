#pragma once

#include <xgrammar/compiler.h>

#include <atomic>
#include <memory>
#include <optional>

#include "grammar/json_schema.h"
#include "outrider/request.h"
#include "outrider/tokenizer.h"

namespace outrider::grammar {

// How slow a grammar's masks have been. Its replies share this, or each of many samples could stall the engine in turn.
struct Record {
  std::atomic<double> seconds_owed = 0;
  std::atomic<int> overruns = 0;
};

// A structured output, prepared for one vocabulary. Any thread may use it.
struct Compiled {
  xgrammar::CompiledGrammar rules;
  std::shared_ptr<const JsonSchema> schema;
  std::optional<ReasoningMarks> reasoning;
  std::unique_ptr<Record> record = std::make_unique<Record>();
};

// For one vocabulary. Safe to use from any thread.
class Compiler {
 public:
  // `seconds` is the CPU time that one form may take.
  Compiler(const xgrammar::TokenizerInfo& tokens, double seconds);

  // The rules of a whole reply, reasoning included. Throws for a form that is malformed, too costly or cannot be
  // enforced.
  Compiled compile(const StructuredOutput& output, const std::optional<ReasoningMarks>& reasoning,
                   const Tokenizer& tokenizer);

 private:
  Compiled compile_freely(const StructuredOutput& output, const std::optional<ReasoningMarks>& reasoning,
                          const Tokenizer& tokenizer);

  double seconds_;
  xgrammar::TokenizerInfo tokens_;
  xgrammar::GrammarCompiler plain_;
  // Keeps the masks of rules that grammars share, such as JSON's strings. It takes a grammar as printed text, which not
  // every user's grammar survives.
  xgrammar::GrammarCompiler caching_;
};

}  // namespace outrider::grammar
