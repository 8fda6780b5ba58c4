#include "base/file_identity.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <functional>
#include <future>
#include <span>
#include <vector>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/host.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace outrider {
namespace {

// A piece stays in the core's cache, and a thread reads a run of them, which lets the system read ahead.
constexpr std::size_t kHashedPieceBytes = 1 << 18;
constexpr std::size_t kPiecesInRun = 128;

void read_piece_at(const Descriptor& file, const std::filesystem::path& path, std::size_t offset,
                   std::span<char> piece) {
  while (!piece.empty()) {
    const ssize_t count = pread(file.get(), piece.data(), piece.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot read {}: {}", path.string(), std::strerror(errno));
    if (count == 0) fail("{} shrank while it was being read; try again when nothing is writing to it", path.string());
    offset += count;
    piece = piece.subspan(count);
  }
}

std::uint64_t hash_file(const std::filesystem::path& path, std::uint64_t seed) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file.is_open() || fstat(file.get(), &status) != 0)
    fail("cannot read {}: {}", path.string(), std::strerror(errno));
  const std::size_t size = status.st_size;
  std::vector<XXH64_canonical_t> hashes((size + kHashedPieceBytes - 1) / kHashedPieceBytes);
  std::atomic<std::size_t> next = 0;
  const auto hash_runs = [&] {
    std::vector<char> piece;
    for (std::size_t first = 0; (first = next.fetch_add(kPiecesInRun)) < hashes.size();) {
      for (std::size_t i = first; i < std::min(first + kPiecesInRun, hashes.size()); ++i) {
        piece.resize(std::min(kHashedPieceBytes, size - i * kHashedPieceBytes));
        read_piece_at(file, path, i * kHashedPieceBytes, piece);
        XXH64_canonicalFromHash(&hashes[i], XXH3_64bits(piece.data(), piece.size()));
      }
    }
  };
  // With either policy allowed, a thread that cannot be started is no error.
  std::vector<std::future<void>> helpers(std::min<std::size_t>(hashes.size() / kPiecesInRun, usable_cores() - 1));
  for (std::future<void>& helper : helpers) helper = std::async(std::launch::async | std::launch::deferred, hash_runs);
  hash_runs();
  for (std::future<void>& helper : helpers) helper.get();
  return XXH3_64bits_withSeed(hashes.data(), std::span(hashes).size_bytes(), seed);
}

}  // namespace

std::uint64_t hash_contents(const NamedFiles& files) {
  std::uint64_t hash = 0;
  for (const auto& [name, path] : files) hash = hash_file(path, XXH3_64bits_withSeed(name.data(), name.size(), hash));
  return hash;
}

std::uint64_t stamp_files(const NamedFiles& files) {
  std::string stamps;
  for (const auto& [name, path] : files) {
    struct stat status{};
    stat(path.c_str(), &status);
    stamps += fmt::format("{} {} {} {}.{} {}.{}\n", path.string(), status.st_ino, status.st_size, status.st_mtim.tv_sec,
                          status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  return std::hash<std::string>()(stamps);
}

}  // namespace outrider
