#pragma once

#include <optional>
#include <string>

#include "outrider/request.h"
#include "server/field.h"

namespace outrider::server {

// From `response_format`, `structured_outputs` or the older `guided_*` fields, of which one may ask for a form.
std::optional<StructuredOutput> read_structured_output(const Body& body);

// The name of the field that asked.
std::string structured_output_field(const Body& body);

}  // namespace outrider::server
