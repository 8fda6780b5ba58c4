#include "cli/batch/destination.h"

#include <fcntl.h>

#include "base/error.h"
#include "cli/batch/fingerprint.h"
#include "client/transfer.h"
#include "net/url.h"

namespace outrider::cli::batch {
namespace {

namespace fs = std::filesystem;

bool is_stream(const std::string& path) {
  std::error_code ignored;
  // Standard output may be a file that a shell has opened, and that must not be replaced under it.
  return path == "/dev/stdout" || (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored));
}

// The file that a link names is replaced, not the link, even if that file is yet to be made.
fs::path follow_links(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code ignored;
  for (int i = 0; i < kMostLinks && fs::is_symlink(path, ignored); ++i)
    path = path.parent_path() / fs::read_symlink(path);
  return path;
}

}  // namespace

Destination::Destination(const std::string& target, const fs::path& staging_folder, const Input& input,
                         ModelIdentity& model)
    : name_(target) {
  if (client::is_url(target)) {
    url_ = target;
    name_ = net::without_secrets(target);
  } else if (is_stream(target)) {
    stream_.emplace(target, O_WRONLY | O_APPEND);
  } else {
    journal_path_ = follow_links(target);
    return;
  }
  const auto staged = [&](std::uint64_t models) {
    return (staging_folder.empty() ? fs::temp_directory_path() : staging_folder) /
           fmt::format("outrider-batch-{}-{:016x}.jsonl", geteuid(), fingerprint(name_, models + input.fingerprint()));
  };
  journal_path_ = staged(model.fingerprint_v1());
  if (std::error_code ignored; fs::exists(journal_path_, ignored)) return;
  std::uint64_t models = 0;
  for (const std::string& name : input.models()) models += model.fingerprint(name);
  journal_path_ = staged(models);
}

void Destination::deliver() const {
  if (!is_staged()) return;
  try {
    if (stream_) File(journal_path_, O_RDONLY).read_pieces([&](std::string_view piece) { stream_->write(piece); });
    if (!url_.empty()) client::upload(journal_path_, url_);
  } catch (const Error& error) {
    fail("{}; the results are kept in {}", error.what(), journal_path_.string());
  }
  fs::remove(journal_path_);
}

}  // namespace outrider::cli::batch
