#include "checkpoint/hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <random>

#include "base/error.h"
#include "base/files.h"
#include "base/host.h"
#include "base/log.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

constexpr std::array kUsualFiles{"config.json", "generation_config.json", "tokenizer_config.json", "tokenizer.json",
                                 "chat_template.jinja"};
constexpr const char* kPartialSuffix = ".incomplete";

std::string folder_name(std::string repository) {
  if (const std::size_t slash = repository.find('/'); slash != std::string::npos) repository.replace(slash, 1, "--");
  return std::string(kRepositoryPrefix) + repository;
}

// -1 if there is no such file.
std::int64_t size_on_disk(const fs::path& path) {
  std::error_code ignored;
  return static_cast<std::int64_t>(fs::file_size(path, ignored));
}

bool is_present(const fs::path& path) { return size_on_disk(path) >= 0; }

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail_to_write(folder, error);
}

// Process ids repeat between containers that share a volume.
fs::path private_name(const fs::path& path) {
  return fmt::format("{}.{:08x}{}", path.string(), std::random_device()(), kPartialSuffix);
}

// Fills the file under a temporary name. After a failure that stays only if a later try could go on from it.
void write_whole(const fs::path& path, const fs::path& temporary, bool can_resume, const HubCache::Filler& fill) {
  try {
    PartialFile file(temporary);
    fill(file);
    file.rename_to(path);
  } catch (const Error&) {
    if (!can_resume || size_on_disk(temporary) == 0) unlink(temporary.c_str());
    throw;
  }
}

void replace_file(const fs::path& path, std::string_view content) {
  make_folder(path.parent_path());
  write_whole(path, private_name(path), false, [&](PartialFile& file) { file.append(content); });
}

void copy_blob(const fs::path& blob, const fs::path& entry) {
  const fs::path temporary = private_name(blob);
  std::error_code error;
  if (fs::copy_file(blob, temporary, error)) fs::rename(temporary, entry, error);
  unlink(temporary.c_str());
  if (error) fail_to_write(entry, error);
}

// The lock that Python's filelock takes. The result is not open if the file system has no locks.
Descriptor acquire_lock(const fs::path& path, const std::string& guarded) {
  constexpr mode_t kSharedWithGroup = 0664;
  make_folder(path.parent_path());
  while (true) {
    Descriptor lock(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, kSharedWithGroup));
    if (!lock.is_open()) fail_to_write(path);
    fchmod(lock.get(), kSharedWithGroup);
    int result = flock(lock.get(), LOCK_EX | LOCK_NB);
    if (result != 0 && errno == EWOULDBLOCK) {
      log::info("Waiting for another download of {}, which holds {}", guarded, path.string());
      result = flock(lock.get(), LOCK_EX);
    }
    if (result != 0 && errno != EINTR) return Descriptor(-1);
    // Some versions of filelock delete the file on release, and a lock on a deleted file excludes nobody.
    if (struct stat status{}; result == 0 && (fstat(lock.get(), &status) != 0 || status.st_nlink > 0)) return lock;
  }
}

void link_blob(const fs::path& blob, const fs::path& entry) {
  std::error_code error;
  if (fs::is_symlink(entry, error) && !is_present(entry)) fs::remove(entry, error);
  fs::create_symlink(blob.lexically_relative(entry.parent_path()), entry, error);
  if (!error || is_present(entry)) return;
  const bool has_no_links = error.value() == EPERM || error.value() == EOPNOTSUPP || error.value() == ENOSYS;
  if (has_no_links) fs::rename(blob, entry, error);
  if (error) fail_to_write(entry, error);
}

}  // namespace

HubCache::HubCache(const fs::path& root, const std::string& repository, bool use_links)
    : folder_(root / folder_name(repository)),
      locks_(root / kLocksFolder / folder_name(repository)),
      use_links_(use_links) {}

std::optional<std::string> HubCache::find_commit(const std::string& revision) const {
  std::string commit = revision;
  if (!is_hash(revision, kCommitDigits)) std::ifstream(folder_ / "refs" / revision) >> commit;
  std::error_code ignored;
  if (!is_hash(commit, kCommitDigits) || !fs::is_directory(snapshot(commit), ignored)) return std::nullopt;
  return commit;
}

std::optional<HubListing> HubCache::find_listing(const std::string& commit) const {
  // The Python client's is readable only by the user who wrote it.
  if (access(listing_file(commit).c_str(), R_OK) != 0) return std::nullopt;
  return parse_cached_listing(read_file(listing_file(commit)), commit);
}

bool HubCache::has_usual_files(const std::string& commit) const {
  if (is_present(snapshot(commit) / "modules.json")) return false;  // Only a listing has those modules' files.
  return std::all_of(kUsualFiles.begin(), kUsualFiles.end(), [&](const char* name) {
    return is_present(snapshot(commit) / name) || is_present(absence_marks(commit) / name);
  });
}

std::int64_t HubCache::missing_bytes(const HubFile& file) const {
  if (size_on_disk(blob(file)) == file.size) return 0;
  return file.size - std::clamp<std::int64_t>(size_on_disk(blob(file) += kPartialSuffix), 0, file.size);
}

void HubCache::require_space(std::int64_t bytes) const {
  make_folder(folder_ / "blobs");
  std::error_code error;
  const fs::space_info space = fs::space(folder_ / "blobs", error);
  // Some network file systems report no capacity at all.
  if (error || space.capacity == 0 || space.available >= static_cast<std::uintmax_t>(bytes)) return;
  fail("the download needs {} more in {}, but that disk has only {} free; make room, or {}", describe_bytes(bytes),
       folder_.string(), describe_bytes(static_cast<std::int64_t>(space.available)), kMoveTheCache);
}

void HubCache::save_listing(const HubListing& listing) const {
  make_folder(snapshot(listing.commit));
  tag_as_cache();
  if (listing.is_described() && !find_listing(listing.commit))
    replace_file(listing_file(listing.commit), format_cached_listing(listing));
}

// Backup programs skip a folder with this file. It is not worth an error.
void HubCache::tag_as_cache() const {
  const fs::path tag = folder_.parent_path() / "CACHEDIR.TAG";
  if (size_on_disk(tag) <= 0) std::ofstream(tag) << "Signature: 8a477f597d28d172789f06886806bc55\n";
}

void HubCache::mark_absent_files(const HubListing& listing) const {
  if (listing.is_described()) return;
  for (const char* name : kUsualFiles) {
    if (!listing.files.contains(name)) replace_file(absence_marks(listing.commit) / name, "");
  }
}

void HubCache::save_revision(const std::string& revision, const std::string& commit) const {
  if (find_commit(revision) != commit) replace_file(folder_ / "refs" / revision, commit);
}

void HubCache::save_header(const std::string& commit, const std::string& name, const std::string& bytes) const {
  replace_file(header_file(commit, name), bytes);
}

void HubCache::add_file(const std::string& commit, const std::string& name, const HubFile& file,
                        const Filler& fill) const {
  const Descriptor lock = acquire_lock(locks_ / (file.blob_name() + ".lock"), name);
  const fs::path entry = snapshot(commit) / name;
  if (is_present(entry)) return;
  make_folder(entry.parent_path());
  // Without a lock, two processes must not append to one file.
  const fs::path partial = lock.is_open() ? blob(file) += kPartialSuffix : private_name(blob(file));
  if (size_on_disk(blob(file)) == file.size) {
    unlink(partial.c_str());  // The Python client finished what an earlier process began.
    if (!use_links_) copy_blob(blob(file), entry);
  } else {
    write_whole(use_links_ ? blob(file) : entry, partial, lock.is_open(), fill);
  }
  if (use_links_) link_blob(blob(file), entry);
}

}  // namespace outrider
