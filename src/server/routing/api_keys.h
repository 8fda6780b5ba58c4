#pragma once

#include <string>
#include <vector>

#include "server/http/message.h"

namespace outrider::server {

// Whether the request has one of `keys`, as a bearer token or in x-api-key. With no keys, every request passes.
bool is_authorized(const http::Request& request, const std::vector<std::string>& keys);
http::Response unauthorized();

}  // namespace outrider::server
