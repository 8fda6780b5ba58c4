#pragma once

#include <memory>
#include <vector>

#include "device/link.h"

namespace outrider::parallel {

// The ends of a link among threads of this process, in order of rank. Once one is destroyed, an exchange that would
// wait for it throws DeviceLost.
std::vector<std::unique_ptr<Link>> link_threads(int ranks);

}  // namespace outrider::parallel
