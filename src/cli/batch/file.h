#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "base/descriptor.h"

namespace outrider::cli::batch {

// A run of bytes in a file.
struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  std::uint64_t end() const { return offset + size; }
};

struct Line {
  std::string_view text;
  Extent extent;        // Of the text.
  std::int64_t number;  // From 1.
  bool terminated;
};

// An open file. Every failure is an Error that names it.
class File {
 public:
  // Takes the flags and the mode of open(2).
  File(const std::filesystem::path& path, int flags, mode_t mode = 0666);
  // An empty file that has no name, and so goes away by itself.
  static File temporary();

  const std::string& name() const { return name_; }
  int descriptor() const { return descriptor_.get(); }
  struct stat status() const;

  // Gives what follows the file's position, piece by piece.
  void read_pieces(const std::function<void(std::string_view)>& receive) const;
  // Gives each line that is not blank, from the start, without its ending.
  void read_lines(const std::function<void(const Line&)>& receive) const;
  // Shorter than asked if the file ends first.
  std::string read(Extent extent) const;

  void write(std::string_view bytes) const;
  void truncate(std::uint64_t size) const;
  void sync() const;

 private:
  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}
  [[noreturn]] void fail_to(std::string_view action) const;

  Descriptor descriptor_;
  std::string name_;
};

}  // namespace outrider::cli::batch
