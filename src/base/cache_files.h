#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

#include "base/descriptor.h"

// For files that can be done without. None of these throws.
namespace outrider {

bool read_exactly(const Descriptor& file, std::size_t offset, std::span<std::byte> target);
bool write_all(const Descriptor& file, std::span<const std::byte> bytes);
// What a cache may still take of its disk. The end of it is left to files that cannot be done without.
std::int64_t spare_bytes(const std::filesystem::path& folder);

}  // namespace outrider
