#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

#include "base/descriptor.h"

struct evp_md_ctx_st;

namespace outrider {

// A cache file under its temporary name, hashed as it grows. What an earlier process left in it is kept.
class PartialFile {
 public:
  explicit PartialFile(std::filesystem::path path);

  std::int64_t size() const { return size_; }
  std::string sha256() const;

  void append(std::string_view bytes);
  void clear();
  // Once the bytes are on disk, so that a crash cannot leave a short file under the final name.
  void rename_to(const std::filesystem::path& target);

 private:
  void hash_existing_bytes();

  std::filesystem::path path_;
  Descriptor descriptor_;
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> hash_;
  std::int64_t size_ = 0;
};

inline constexpr std::string_view kMoveTheCache = "choose another cache folder with --download-dir or HF_HOME";

// Throws Error with the cause and the remedy.
[[noreturn]] void fail_to_write(const std::filesystem::path& path, std::error_code error);
// The same from errno.
[[noreturn]] void fail_to_write(const std::filesystem::path& path);

}  // namespace outrider
