#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace outrider::jinja {

// Throws TemplateError, with the line.
Body parse(std::string_view source);

}  // namespace outrider::jinja
