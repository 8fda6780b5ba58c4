#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "checkpoint/hub/listing.h"
#include "checkpoint/hub/partial_file.h"

namespace outrider {

// Each repository has a folder of this prefix and its name, and one of the same name for its locks.
inline constexpr std::string_view kRepositoryPrefix = "models--";
inline constexpr std::string_view kLocksFolder = ".locks";

// One repository's part of the Hugging Face cache, which other processes and the Python client may be using too.
// Reading never writes, so a read-only cache serves.
class HubCache {
 public:
  using Filler = std::function<void(PartialFile&)>;

  // Without links, a snapshot holds the files themselves.
  HubCache(const std::filesystem::path& root, const std::string& repository, bool use_links);

  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  // Of a revision that has a snapshot.
  std::optional<std::string> find_commit(const std::string& revision) const;
  std::optional<HubListing> find_listing(const std::string& commit) const;
  // Whether the files that every loader asks for are each present or known to be absent. Transformers leaves such
  // marks, but no listing.
  bool has_usual_files(const std::string& commit) const;
  // The start of a GGUF file, which is kept outside the snapshot because it is not the file.
  std::filesystem::path header_file(const std::string& commit, const std::string& name) const {
    return folder_ / "headers" / commit / name;
  }
  // What the file still needs of the disk.
  std::int64_t missing_bytes(const HubFile& file) const;

  // Throws Error unless the disk has that much free.
  void require_space(std::int64_t bytes) const;
  void save_listing(const HubListing& listing) const;
  // For a listing that cannot be saved, and only once the files that do exist are there.
  void mark_absent_files(const HubListing& listing) const;
  void save_revision(const std::string& revision, const std::string& commit) const;
  void save_header(const std::string& commit, const std::string& name, const std::string& bytes) const;
  // Puts the file in the snapshot. `fill` completes its blob, unless another revision or process has done so.
  void add_file(const std::string& commit, const std::string& name, const HubFile& file, const Filler& fill) const;

 private:
  std::filesystem::path blob(const HubFile& file) const { return folder_ / "blobs" / file.blob_name(); }
  std::filesystem::path listing_file(const std::string& commit) const { return folder_ / "trees" / (commit + ".json"); }
  std::filesystem::path absence_marks(const std::string& commit) const { return folder_ / ".no_exist" / commit; }

  void tag_as_cache() const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
  bool use_links_;
};

}  // namespace outrider
