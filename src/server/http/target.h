#pragma once

#include <string>
#include <string_view>

namespace outrider::http {

// The path of a request's target, which may be a whole URL. Escapes that change no meaning, as of letters, are undone.
std::string path_of(std::string_view target);
// Empty unless the target is a whole URL.
std::string_view authority_of(std::string_view target);

}  // namespace outrider::http
