#include "device/packed_cache.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "base/cache_files.h"
#include "base/log.h"
#include "base/rounding.h"
#include "device/paneled_weight.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace outrider {
namespace {

namespace fs = std::filesystem;

// Raise it with any change to the layout of any device's panels or to the choice of codes.
constexpr int kVersion = 2;
constexpr std::string_view kExtension = ".packed";
// Each chunk has its own hash, so that all threads can read and check at once.
constexpr std::size_t kChunk = 1 << 18;

std::size_t chunks_of(std::span<std::byte> packed) { return divide_up(packed.size(), kChunk); }

std::span<std::byte> chunk_of(std::span<std::byte> packed, std::size_t index) {
  return packed.subspan(index * kChunk, std::min(kChunk, packed.size() - index * kChunk));
}

// Seeded by the file's name, so that a file under another's name is refused too.
std::uint64_t hash_of(std::span<std::byte> packed, std::size_t index, const std::string& name) {
  const std::span<const std::byte> chunk = chunk_of(packed, index);
  return XXH3_64bits_withSeed(chunk.data(), chunk.size(), XXH3_64bits(name.data(), name.size()) + index);
}

bool load_packed(ThreadPool& pool, const fs::path& path, std::span<std::byte> packed) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.is_open()) return false;
  // Read rather than mapped: a mapped file has small pages, which slow every pass, and it could change under us.
  std::vector<std::uint64_t> hashes(chunks_of(packed));
  std::atomic<bool> sound = read_exactly(file, packed.size(), std::as_writable_bytes(std::span(hashes)));
  const std::string name = path.filename();
  pool.run(sound ? static_cast<int>(hashes.size()) : 0, [&](int index, int /*thread*/) {
    if (!read_exactly(file, index * kChunk, chunk_of(packed, index)) || hash_of(packed, index, name) != hashes[index])
      sound = false;
  });
  if (!sound) log::warning("{} is damaged, and will be made again", path.string());
  std::error_code ignored;
  if (sound) fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return sound;
}

std::string describe_contents(ThreadPool& pool, const HostTensor& matrix) {
  std::vector<XXH128_hash_t> hashes(divide_up(matrix.bytes(), kChunk));
  std::vector<std::vector<std::byte>> buffers(pool.threads());
  pool.run(static_cast<int>(hashes.size()), [&](int index, int thread) {
    std::vector<std::byte>& bytes = buffers[thread];
    bytes.resize(std::min(kChunk, matrix.bytes() - index * kChunk));
    matrix.read(index * kChunk, bytes);
    hashes[index] = XXH3_128bits(bytes.data(), bytes.size());
  });
  const XXH128_hash_t hash = XXH3_128bits(hashes.data(), std::span(hashes).size_bytes());
  return fmt::format("\n{} {} {:016x}{:016x}", name_of(matrix.dtype), describe_shape(matrix.shape), hash.high64,
                     hash.low64);
}

}  // namespace

PackedCache::PackedCache(fs::path folder, std::int64_t most_bytes)
    : folder_(std::move(folder)),
      most_bytes_(most_bytes),
      opened_(fs::file_time_type::clock::now() - std::chrono::milliseconds(20)) {}

bool PackedCache::keeps(const WeightSpec& spec) const {
  const auto is_rounded = [](const WeightSpec::Part& part) { return !part.codes && part.matrix.is_stored; };
  return most_bytes_ > 0 && !folder_.empty() && spec.blocks && std::ranges::all_of(spec.parts, is_rounded);
}

fs::path PackedCache::path_of(ThreadPool& pool, const WeightSpec& spec, std::string_view layout) const {
  std::string key = fmt::format("{} {} {} {} {} {} {} {}", kVersion, layout, spec.blocks->bits, spec.blocks->group,
                                spec.blocks->has_offsets, spec.gated, inputs_of(spec), outputs_of(spec));
  for (const WeightSpec::Part& part : spec.parts) key += describe_contents(pool, part.matrix);
  if (spec.blocks->grid == BlockFormat::Grid::kFloat8) key += " float8";
  for (const int input : spec.input_order) key += fmt::format(" {}", input);
  const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
  return folder_ / fmt::format("v{}-{:016x}{:016x}{}", kVersion, hash.high64, hash.low64, kExtension);
}

void PackedCache::load_or_pack(ThreadPool& pool, const WeightSpec& spec, std::string_view layout,
                               std::span<std::byte> packed, const std::function<void()>& pack) {
  if (!keeps(spec)) return pack();
  const fs::path path = path_of(pool, spec, layout);
  if (load_packed(pool, path, packed)) return;
  pack();
  // The checkpoint may have been written to meanwhile.
  if (writable_ && path == path_of(pool, spec, layout)) store(path, packed);
}

void PackedCache::store(const fs::path& path, std::span<std::byte> packed) {
  std::vector<std::uint64_t> hashes;
  for (std::size_t index = 0; index < chunks_of(packed); ++index)
    hashes.push_back(hash_of(packed, index, path.filename()));
  std::error_code error;
  fs::create_directories(folder_, error);
  const std::int64_t bytes = std::ssize(packed) + std::ssize(std::as_bytes(std::span(hashes)));
  if (!make_room(bytes)) return;
  if (bytes > spare_bytes(folder_)) return stop_storing("its disk is nearly full");

  // What a killed process leaves behind has the extension too, and is evicted in its turn.
  std::string temporary = folder_ / fmt::format("partial-XXXXXX{}", kExtension);
  const Descriptor file(mkostemps(temporary.data(), kExtension.size(), O_CLOEXEC));
  const bool is_stored = file.is_open() && write_all(file, packed) &&
                         write_all(file, std::as_bytes(std::span(hashes))) &&
                         rename(temporary.c_str(), path.c_str()) == 0;
  if (is_stored) return;
  stop_storing(std::strerror(errno));
  if (file.is_open()) fs::remove(temporary, error);
}

void PackedCache::stop_storing(std::string_view cause) {
  writable_ = false;
  log::warning("cannot keep quantized weights in {} ({}), so each start will make them again; see --packed-cache-dir",
               folder_.string(), cause);
}

// Evicts the least recently used files, but none that this start has used: a model larger than the cap keeps a part.
bool PackedCache::make_room(std::int64_t bytes) {
  struct File {
    fs::file_time_type used;
    std::int64_t bytes;
    fs::path path;
  };
  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code vanished;
    const auto size = static_cast<std::int64_t>(entry->file_size(vanished));
    if (vanished || entry->path().extension() != kExtension) continue;
    files.push_back({entry->last_write_time(vanished), size, entry->path()});
    bytes += size;
  }
  std::ranges::sort(files, {}, &File::used);
  for (const File& file : files) {
    if (bytes <= most_bytes_ || file.used >= opened_) break;
    if (fs::remove(file.path, error)) bytes -= file.bytes;
  }
  return bytes <= most_bytes_;
}

}  // namespace outrider
