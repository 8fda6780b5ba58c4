#include "base/cache_files.h"

#include <algorithm>
#include <cerrno>
#include <limits>

namespace outrider {

bool read_exactly(const Descriptor& file, std::size_t offset, std::span<std::byte> target) {
  return pread(file.get(), target.data(), target.size(), static_cast<off_t>(offset)) == std::ssize(target);
}

bool write_all(const Descriptor& file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file.get(), bytes.data(), bytes.size());
    if (count <= 0 && errno != EINTR) return false;
    bytes = bytes.subspan(std::max<ssize_t>(count, 0));
  }
  return true;
}

std::int64_t spare_bytes(const std::filesystem::path& folder) {
  constexpr std::uintmax_t kMostLeft = std::uintmax_t{1} << 30;
  constexpr std::uintmax_t kShareLeft = 10;
  std::error_code error;
  const std::filesystem::space_info space = std::filesystem::space(folder, error);
  // Some network file systems report no capacity at all.
  if (error || space.capacity == 0) return std::numeric_limits<std::int64_t>::max();
  return static_cast<std::int64_t>(space.available - std::min(space.capacity / kShareLeft, kMostLeft));
}

}  // namespace outrider
