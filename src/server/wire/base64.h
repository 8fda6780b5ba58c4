#pragma once

#include <span>
#include <string>

namespace outrider::server {

std::string to_base64(std::span<const std::byte> bytes);

}  // namespace outrider::server
