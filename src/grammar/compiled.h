#pragma once

#include <xgrammar/compiler.h>

#include <memory>
#include <optional>

#include "grammar/json_schema.h"
#include "outrider/request.h"

namespace outrider::grammar {

// A structured output, prepared for one vocabulary. It never changes, so any thread may use it.
struct Compiled {
  xgrammar::CompiledGrammar rules;
  std::shared_ptr<const JsonSchema> schema;
  std::optional<ReasoningMarks> reasoning;
};

}  // namespace outrider::grammar
