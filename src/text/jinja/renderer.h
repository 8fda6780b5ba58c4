#pragma once

#include <string>

#include "text/jinja/syntax.h"
#include "text/jinja/value.h"

namespace outrider::jinja {

// Runs a parsed template within the limits of budget.h. Threads may share both arguments. Throws TemplateError, with
// the line.
std::string render(const Body& body, const Dict& variables);

}  // namespace outrider::jinja
