#include "checkpoint/hub/inventory.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>

#include "base/descriptor.h"
#include "base/error.h"
#include "checkpoint/hub/cache.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

CachedModel inspect(const fs::path& folder) {
  CachedModel model{.repository = folder.filename().string().substr(kRepositoryPrefix.size()), .folder = folder};
  if (const std::size_t dashes = model.repository.find("--"); dashes != std::string::npos)
    model.repository.replace(dashes, 2, "/");
  std::error_code error;
  for (fs::recursive_directory_iterator file(folder, fs::directory_options::skip_permission_denied, error), end;
       file != end; file.increment(error)) {
    // A snapshot's links lead to blobs, which are counted themselves.
    const bool is_link = file->is_symlink(error);
    if (is_link && file->path().parent_path() != folder / "blobs") continue;
    const auto bytes = static_cast<std::int64_t>(file->file_size(error));
    if (error) continue;
    model.bytes += bytes;
    model.shared_bytes += is_link ? bytes : 0;
    model.modified = std::max(model.modified, file->last_write_time(error));
  }
  return model;
}

bool is_downloading(const CachedModel& model) {
  std::error_code ignored;
  const fs::directory_iterator locks(model.folder.parent_path() / kLocksFolder / model.folder.filename(), ignored);
  return std::any_of(begin(locks), end(locks), [](const fs::directory_entry& entry) {
    const Descriptor lock(open(entry.path().c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
    return lock.is_open() && flock(lock.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  });
}

}  // namespace

std::vector<CachedModel> cached_models(const fs::path& cache) {
  std::vector<CachedModel> models;
  std::error_code error;
  const fs::directory_iterator entries(cache, error);
  if (error && error != std::errc::no_such_file_or_directory)
    fail("cannot read the cache {}: {}", cache.string(), error.message());
  for (const fs::directory_entry& entry : entries) {
    if (entry.path().filename().string().starts_with(kRepositoryPrefix) && entry.is_directory(error))
      models.push_back(inspect(entry.path()));
  }
  std::ranges::sort(models, {}, &CachedModel::repository);
  return models;
}

void remove_cached_model(const CachedModel& model) {
  if (is_downloading(model)) fail("{} is being downloaded; stop that first", model.repository);
  std::error_code error;
  if (const fs::path target = fs::read_symlink(model.folder, error); !error)
    fail("{} is a link to {}; remove the link or that folder yourself", model.folder.string(), target.string());
  fs::remove_all(model.folder, error);
  if (error) fail("cannot remove {}: {}", model.folder.string(), error.message());
}

}  // namespace outrider
