#pragma once

#include <sys/socket.h>

namespace outrider::net {

// Whether it belongs to the Internet at large, and not to this host, a private network or a cloud's metadata service.
bool is_public_address(const sockaddr& address);

}  // namespace outrider::net
