#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "grammar/automata/byte_network.h"
#include "grammar/json_schema.h"
#include "grammar/matching/matcher.h"
#include "grammar/matching/token_index.h"
#include "outrider/error.h"
#include "outrider/request.h"
#include "outrider/tokenizer.h"

namespace outrider::grammar {

// A structured output, prepared for one vocabulary. Every request that demands it shares it.
struct Grammar {
  ByteNetwork network;
  std::shared_ptr<const TokenIndex> tokens;
  std::shared_ptr<const JsonSchema> schema;
  std::optional<ReasoningMarks> reasoning;
  mutable std::mutex mutex;                            // Guards its matchers.
  mutable std::shared_ptr<Matcher> matcher;            // For the next reply. It is never full.
  mutable std::atomic<std::size_t> matcher_bytes = 0;  // For the cache, which must not wait for the mutex.
};

// A grammar as one request has it. That request's samples share the record of how slow their masks have been, or each
// of many could stall the engine in turn. No other request is charged.
struct Compiled {
  std::shared_ptr<const Grammar> grammar;
  mutable std::atomic<double> seconds_owed = 0;
  mutable std::atomic<int> overruns = 0;
};

// A refusal that a less busy machine might not have given.
class OverBudget : public Error {
 public:
  using Error::Error;
};

// For one vocabulary. Safe to use from any thread.
class Compiler {
 public:
  // `seconds` is the CPU time that one form may take.
  Compiler(const std::vector<std::string>& token_texts, const std::vector<TokenId>& end_tokens, double seconds);

  // The rules of a whole reply, reasoning included. Throws for a form that is malformed, too costly or cannot be
  // enforced.
  std::shared_ptr<const Grammar> compile(const StructuredOutput& output, const std::optional<ReasoningMarks>& reasoning,
                                         const Tokenizer& tokenizer) const;

 private:
  std::shared_ptr<const Grammar> compile_freely(const StructuredOutput& output,
                                                const std::optional<ReasoningMarks>& reasoning,
                                                const Tokenizer& tokenizer) const;

  double seconds_;
  std::shared_ptr<const TokenIndex> tokens_;
};

}  // namespace outrider::grammar
