#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// What this process may use of the machine, and what its environment asks for.
namespace outrider {

// The smallest of the physical cores in the affinity mask and the cgroup's CPU quota, rounded down. At least 1.
int usable_cores();

// The CPUs of the affinity mask, grouped by the memory that is local to them.
std::vector<std::vector<int>> memory_nodes();
// Lets the calling thread run only on these CPUs, if the system allows that.
void confine_thread(const std::vector<int>& cpus);

struct HostMemory {
  std::int64_t limit = 0;      // The smallest of physical memory, the cgroup's limit and the address-space limit.
  std::int64_t available = 0;  // How much more could be used now. Page cache that can be dropped counts as available.
};

HostMemory host_memory();

// Empty if the variable is unset or empty.
std::optional<std::string> environment(const char* name);
// True for 1, on, yes and true, in any case.
bool environment_flag(const char* name);

// Such as "3.2 GiB".
std::string describe_bytes(std::int64_t bytes);

}  // namespace outrider
