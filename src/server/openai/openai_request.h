#pragma once

#include <optional>
#include <vector>

#include "outrider/request.h"
#include "server/openai/openai_format.h"
#include "server/service.h"
#include "server/wire/field.h"

// The fields that completions and chat completions share. Their ranges are the engine's to check.
namespace outrider::server {

// Everything but the prompt, max_tokens, logprobs and the structured output. Refuses the fields that ask for a lacking
// feature.
Request read_request(const Body& body, const ServedModel& model);

// `id_prefix` is such as "cmpl-".
ReplyOptions read_reply_options(const Body& body, const Call& call, const Service& service, const ServedModel& model,
                                std::string_view id_prefix);

// Each of the prompts in the field `varying` gets its own copy of the body's other fields, so their product is limited.
void limit_copies(const Body& body, const std::string& varying, std::size_t prompts);

// Truncates `request.prompt` if the body asks for that, and returns whether it was cut. Without a max_tokens of its
// own the request gets `fallback`. The engine shortens either to the room that is left.
bool fit_to_context(Request& request, const Body& body, const ServedModel& model, std::optional<int> fallback);

}  // namespace outrider::server
