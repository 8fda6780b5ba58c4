#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/http/message.h"

namespace outrider::server {

// A number for the one of `keys` that the request has, as a bearer token or else in x-api-key. With no keys, every
// request is tenant 0.
std::optional<std::int64_t> find_tenant(const http::Request& request, const std::vector<std::string>& keys);
http::Response unauthorized();

}  // namespace outrider::server
