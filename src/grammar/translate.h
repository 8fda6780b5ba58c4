#pragma once

#include <xgrammar/grammar.h>

#include <memory>
#include <optional>

#include "grammar/json_schema.h"
#include "outrider/request.h"

namespace outrider::grammar {

struct Translation {
  xgrammar::Grammar rules;
  std::shared_ptr<const JsonSchema> schema;  // If the answer must also be checked against one.
};

// The rules of a whole reply, reasoning included. Throws for a form that is malformed or cannot be enforced.
Translation translate(const StructuredOutput& output, const std::optional<ReasoningMarks>& reasoning,
                      const xgrammar::TokenizerInfo& tokens);

}  // namespace outrider::grammar
