#pragma once

#include <string>
#include <string_view>

#include "outrider/json.h"

namespace outrider::cli::batch {

// The `custom_id` of a request or a record, as JSON. A number is spelled as it is in `text`, of which `line` is the
// value.
std::string read_custom_id(const Json& line, std::string_view text);

}  // namespace outrider::cli::batch
