#pragma once

#include <memory>

#include "device/cuda/queue.h"
#include "device/link.h"

namespace outrider::cuda {

// As Device::connect. The ranks agree over `host`, so either all get a link or none does. Its exchanges
// may use `host` too.
std::unique_ptr<Link> connect_by_nccl(std::shared_ptr<Queue> queue, Link& host);

}  // namespace outrider::cuda
