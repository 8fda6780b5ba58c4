#include "checkpoint/zip_directory.h"

#include <zip.h>

#include <algorithm>
#include <memory>

#include "base/error.h"

namespace outrider {
namespace {

// libzip reads an archive from one thread only, and does not tell where a member's bytes begin. So it is given the
// file through this source, which sees where the first byte of each member is fetched from.
class ObservedSource {
 public:
  explicit ObservedSource(const InputFile& file) : file_(file) { zip_error_init(&error_); }

  ByteRange last_read() const { return last_read_; }

  static zip_int64_t callback(void* self, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    return static_cast<ObservedSource*>(self)->answer(data, length, command);
  }

 private:
  zip_int64_t answer(void* data, zip_uint64_t length, zip_source_cmd_t command) {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      case ZIP_SOURCE_STAT:
        return describe(*static_cast<zip_stat_t*>(data));
      case ZIP_SOURCE_READ:
        return read({static_cast<std::byte*>(data), std::min(length, file_.size() - position_)});
      case ZIP_SOURCE_SEEK:
        return seek(zip_source_seek_compute_offset(position_, file_.size(), data, length, &error_));
      case ZIP_SOURCE_TELL:
        return static_cast<zip_int64_t>(position_);
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&error_, data, length);
      default:  // Opening, closing and freeing.
        return 0;
    }
  }

  zip_int64_t describe(zip_stat_t& status) const {
    zip_stat_init(&status);
    status.valid = ZIP_STAT_SIZE;
    status.size = file_.size();
    return sizeof status;
  }

  zip_int64_t read(std::span<std::byte> target) {
    try {
      file_.read(position_, target);
    } catch (const Error&) {  // It may not unwind through C.
      zip_error_set(&error_, ZIP_ER_READ, 0);
      return -1;
    }
    last_read_ = {position_, target.size()};
    position_ += target.size();
    return std::ssize(target);
  }

  zip_int64_t seek(zip_int64_t position) {
    if (position < 0) return -1;
    position_ = position;
    return 0;
  }

  const InputFile& file_;
  std::uint64_t position_ = 0;
  ByteRange last_read_;
  zip_error_t error_;
};

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

Archive open_archive(const InputFile& file, ObservedSource& observed) {
  zip_source_t* source = zip_source_function_create(ObservedSource::callback, &observed, nullptr);
  Archive archive(zip_open_from_source(source, ZIP_RDONLY, nullptr), zip_discard);
  if (!archive) {
    zip_source_free(source);
    file.damaged("it is cut off, or the zip directory at its end is unreadable");
  }
  return archive;
}

}  // namespace

RangeMap read_zip_directory(const InputFile& file) {
  ObservedSource observed(file);
  const Archive archive = open_archive(file, observed);
  RangeMap members;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t status;
    if (zip_stat_index(archive.get(), index, 0, &status) != 0) file.damaged(zip_strerror(archive.get()));
    ByteRange& range = members[status.name];
    if (status.size == 0) continue;
    if (status.comp_method != ZIP_CM_STORE || status.encryption_method != ZIP_EM_NONE) {
      fail("{} is a compressed or encrypted archive; use the file as torch.save wrote it, or safetensors", file.name());
    }
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(zip_fopen_index(archive.get(), index, 0),
                                                                    zip_fclose);
    char first_byte = 0;
    if (!member || zip_fread(member.get(), &first_byte, 1) != 1 || observed.last_read().length != 1) {
      file.damaged(fmt::format("its member {} is unreadable", status.name));
    }
    range = {observed.last_read().offset, status.size};
    file.require(range.offset, range.length);
  }
  return members;
}

}  // namespace outrider
