#pragma once

#include <memory>
#include <optional>
#include <string>

#include "grammar/json_schema.h"
#include "outrider/request.h"
#include "server/chat/tools.h"
#include "text/reply/formats.h"

namespace outrider::server {

// Throws InvalidRequest if the tool's parameters cannot be enforced.
std::unique_ptr<const grammar::JsonSchema> schema_of_arguments(const Tool& tool);

// The JSON schema of a reply that must call a tool: the named one's arguments, or a list of {name, parameters}.
std::string schema_of_forced_calls(const ToolChoice& choice);

// The grammar of such a reply for a model that writes one call, as a header and then its arguments. Empty if a tool has
// a name that no header can hold, or a schema that must be checked afterwards.
std::optional<StructuredOutput> grammar_of_headed_call(const ToolChoice& choice, const reply::CallFormat& format);

}  // namespace outrider::server
