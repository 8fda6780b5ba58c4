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

// From `response_format`, `structured_outputs` or the older `guided_*` fields, of which one may ask for a form. `own`
// is what another API's field has asked for, and counts as one of them.
DemandedForm read_structured_output(const Body& body, const std::optional<DemandedForm>& own = {});

}  // namespace outrider::server
