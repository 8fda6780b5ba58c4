#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/device.h"
#include "parallel/layout.h"

// Opens the ranks' devices, and joins them: as threads of this process, or as the processes of mpirun.
namespace outrider::parallel {

inline constexpr int kMostRanks = 256;

// One rank's device and links. There are two of those, so that an adapter can load while steps run, and none for a lone
// rank.
struct Member {
  std::unique_ptr<Link> steps;
  std::unique_ptr<Link> loads;
  std::unique_ptr<Device> device;
  DeviceOptions options;  // That it was opened with.
};

struct Group {
  Member first;
  std::vector<Member> others;      // If they are to be threads of this process.
  std::vector<std::string> hosts;  // For each rank.
};

// The ranks of one replica. Under mpirun each process has that rank of every replica, and this must be the first.
// Those of a process divide `options.threads`.
Group open_group(const DeviceOptions& options, const Layout& layout, int replica);
// Moves this thread to the memory node of a device that was opened with these.
void settle_thread(const DeviceOptions& options);

// Whether this process is one of mpirun's other ranks. Throws Error if mpirun started another number than `ranks`.
bool is_secondary_rank(int ranks);
// In such a process: waits until the first rank opens a group. It ends this process when that one's ends.
Member join_group(const DeviceOptions& options, const Layout& layout, int replica);

// How many of the ranks' processes run on this one's cores.
int processes_on_own_cores(int ranks);

}  // namespace outrider::parallel
