#pragma once

#include <optional>
#include <string>

#include "outrider/request.h"
#include "server/wire/field.h"

namespace outrider::server {

struct DemandedForm {
  std::string field = "structured_outputs";  // The one that asked, for errors to name.
  std::optional<StructuredOutput> output;
};

// From `response_format`, `structured_outputs` or the older `guided_*` fields, of which one may ask for a form.
DemandedForm read_structured_output(const Body& body);

}  // namespace outrider::server
