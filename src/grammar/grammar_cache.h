#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "outrider/request.h"
#include "outrider/tokenizer.h"

namespace outrider::grammar {

struct Compiled;

// The tokens that a grammar chooses among.
struct Alphabet {
  std::shared_ptr<const Tokenizer> tokenizer;
  int size = 0;
  std::vector<TokenId> end_tokens;
  bool shows_special_tokens = false;  // A token that would leave no text is never allowed.
};

struct Demand {
  StructuredOutput output;
  std::optional<ReasoningMarks> reasoning;
  Alphabet alphabet;
};

// Compiles grammars on its callers' threads, and keeps those used last, and the refusals too. Callers that want the
// same one share the work.
class GrammarCache {
 public:
  GrammarCache();
  ~GrammarCache();

  // For one request, which alone is charged for slow masks. Throws InvalidRequest.
  std::shared_ptr<const Compiled> get(const Demand& demand);
  // Whether `get` would return at once.
  bool has(const Demand& demand) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace outrider::grammar
