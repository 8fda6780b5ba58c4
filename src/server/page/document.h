#pragma once

#include <string_view>

namespace outrider::server {

// The chat page as one HTML document, which CMake makes from the files of this folder.
std::string_view page_document();

// A Content-Security-Policy that allows the page's own script and style, requests to its server, and nothing else.
std::string_view page_security_policy();

}  // namespace outrider::server
