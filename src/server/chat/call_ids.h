#pragma once

#include <string>
#include <string_view>

namespace outrider::server {

// A short id has the nine letters and digits that Mistral's chat templates insist on.
std::string new_call_id(bool is_short);

// A short id stays as it is, and any other always becomes the same one.
std::string as_short_call_id(std::string_view id);

}  // namespace outrider::server
