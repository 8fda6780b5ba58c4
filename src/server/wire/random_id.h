#pragma once

#include <string>

namespace outrider::server {

// Hexadecimal digits that no client can guess. Their number must be a multiple of eight.
std::string random_id(int digits);

}  // namespace outrider::server
