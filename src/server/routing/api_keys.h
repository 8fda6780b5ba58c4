#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/http/message.h"

namespace outrider::server {

// Which of `keys` the request has, counted from 1, as a bearer token or else in x-api-key. With no keys, every request
// is tenant 0.
std::optional<int> find_tenant(const http::Request& request, const std::vector<std::string>& keys);
http::Response unauthorized();

}  // namespace outrider::server
