#pragma once

#include <memory>
#include <string>
#include <vector>

#include "parallel/rank.h"

namespace outrider::parallel {

// One device made of all ranks. `hosts` tells for each rank which others share its host's memory.
std::unique_ptr<Device> make_sharded_device(std::shared_ptr<Rank> first, std::vector<std::string> hosts);

}  // namespace outrider::parallel
