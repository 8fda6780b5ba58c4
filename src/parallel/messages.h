#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "device/link.h"

// Messages whose size the receiver does not know, over a link between hosts' memories.
namespace outrider::parallel {

void send(Link& link, int to, std::span<const std::byte> message);
std::vector<std::byte> receive(Link& link, int from);

}  // namespace outrider::parallel
