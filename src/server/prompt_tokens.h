#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "server/service.h"

namespace outrider::server {

// What becomes of a text that is far longer than the model's context.
enum class Overlong : std::uint8_t {
  kRefuse,  // Without reading all of it. One that is only somewhat too long is the engine's to refuse.
  kKeep,    // For a prompt that will be truncated, counted or shown.
};

// For a route that generates: kKeep if the body has truncate_prompt_tokens.
Overlong read_overlong(const Body& body);

// How every route turns the text of a prompt into tokens. Throws InvalidRequest for `field`, where the text came from.
std::vector<TokenId> prompt_tokens(const ServedModel& model, std::string_view text, bool add_special_tokens,
                                   Overlong overlong, const std::string& field);

}  // namespace outrider::server
