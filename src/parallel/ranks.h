#pragma once

#include <memory>

#include "device/device.h"

// Tensor parallelism, as a Device. Nothing above needs to know how many ranks there are.
namespace outrider::parallel {

inline constexpr int kMostRanks = 256;

// Under mpirun the ranks are its processes, and this must be the first. Otherwise they are threads, which divide
// `options.threads`. One rank is a plain device, for which no library is loaded.
std::unique_ptr<Device> open_ranks(const DeviceOptions& options, int ranks);

// Whether this process is one of mpirun's other ranks. Throws Error if mpirun started another number than `ranks`.
bool is_secondary_rank(int ranks);
// Works for each device that the first rank opens, and ends this process when that one's ends. Throws Error if it
// cannot start.
[[noreturn]] void work_as_secondary_rank(const DeviceOptions& options);

// How many of the ranks' processes run on this one's cores.
int processes_on_own_cores(int ranks);

// The first rank's own device, for work that the others take no part in. It can read what `device` has computed, once
// that is synchronized.
Device& first_rank_of(Device& device);

}  // namespace outrider::parallel
