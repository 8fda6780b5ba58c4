#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "base/host.h"

// The limits that Linux publishes as files. `root` is the folder that holds proc/ and sys/.
namespace outrider {

// In cores, possibly fractional: the tightest quota of this process's cgroup and its ancestors.
std::optional<double> read_cpu_quota(const std::filesystem::path& root);

// The tightest of physical memory, the cgroup with its ancestors, and `address_space`.
HostMemory read_memory(const std::filesystem::path& root, std::optional<std::int64_t> address_space);

}  // namespace outrider
